//! Tensors of more than 2^31 elements. They are zero but for a few marks, whose places in a result are known.

use itertools::Itertools;
use kiln::runtime::abi::RawTensor;
use kiln::tensor::DType;
use kiln::{Bindings, Options};

const ROWS: usize = 66_000;
const COLUMNS: usize = 32_771;
/// Rows and columns: the first element, one on each side of 2^31, and the last.
const MARKS: [[usize; 2]; 4] = [[0, 0], [65_520, 40], [65_540, 32_000], [ROWS - 1, COLUMNS - 1]];
/// The value of a mark.
const MARK: u8 = 3;

/// Asserts that nodes on `uint8[1, 1, ROWS, COLUMNS] x` give a `uint8` tensor `y` that has marks at these positions and
/// is otherwise zero, both with open sizes and with fixed ones.
#[track_caller]
fn assert_marks(constants: &str, nodes: &str, expected: impl IntoIterator<Item = usize>) {
    let header = r#"<ir_version: 10, opset_import: ["": 21]>"#;
    let open = kiln::parse(&format!("{header} m (uint8[1, 1, r, c] x) => (y) <{constants}> {{ {nodes} }}")).unwrap();
    let dims = [("r".into(), ROWS), ("c".into(), COLUMNS)].into();
    let fixed = Bindings { dims, ..Bindings::default() }.apply(&open).unwrap();
    let mut x = vec![0u8; ROWS * COLUMNS];
    MARKS.iter().for_each(|[row, column]| x[row * COLUMNS + column] = MARK);
    let mut input = RawTensor { data: x.as_ptr() as u64, dtype: DType::U8.code(), rank: 4, ..RawTensor::default() };
    input.shape[..4].copy_from_slice(&[1, 1, ROWS as i64, COLUMNS as i64]);
    let expected = expected.into_iter().sorted().map(|position| (position, MARK)).collect_vec();

    for model in [open, fixed] {
        let mut session = kiln::compile(model, &Options::default()).unwrap().session(3).unwrap();
        let mut outputs = [RawTensor::default()];
        // SAFETY: the input describes `x`, and an output without data gets the context's.
        unsafe { session.context().run_tensors(&[input], &mut outputs) }.unwrap();
        let [RawTensor { data, rank, shape, .. }] = outputs;
        let length = shape[..rank as usize].iter().product::<i64>() as usize;
        // SAFETY: the context keeps the output until its next run.
        let y = unsafe { std::slice::from_raw_parts(data as *const u8, length) };
        assert_eq!(nonzeros(y), expected, "{nodes}");
    }
}

fn nonzeros(bytes: &[u8]) -> Vec<(usize, u8)> {
    const ZEROS: &[u8] = &[0; 4096];
    let chunks = bytes.chunks(ZEROS.len()).zip((0..).step_by(ZEROS.len())).filter(|(chunk, _)| *chunk != ZEROS);
    let elements = chunks.flat_map(|(chunk, start)| (start..).zip(chunk.iter().copied()));
    elements.filter(|&(_, byte)| byte != 0).collect()
}

fn each_mark(position: fn(usize, usize) -> usize) -> [usize; 4] {
    MARKS.map(|[row, column]| position(row, column))
}

#[test]
#[ignore = "needs 5 GB"]
fn maps_and_views() {
    assert_marks("uint8 top = {9}", "y = Min (x, top)", each_mark(|row, column| row * COLUMNS + column));
    assert_marks("", "y = Transpose <perm = [0, 1, 3, 2]> (x)", each_mark(|row, column| column * ROWS + row));
    let padded = each_mark(|row, column| (row + 1) * (COLUMNS + 2) + column + 2);
    assert_marks("int64[8] pads = {0, 0, 1, 2, 0, 0, 0, 0}", "y = Pad (x, pads)", padded);
}

#[test]
#[ignore = "needs 5 GB"]
fn reductions_and_windows() {
    assert_marks("int64[1] axes = {3}", "y = ReduceMax (x, axes)", each_mark(|row, _| row));
    assert_marks("int64[1] axes = {2}", "y = ReduceMax (x, axes)", each_mark(|_, column| column));
    let pooled = each_mark(|row, column| row / 4 * COLUMNS.div_ceil(4) + column / 4);
    assert_marks("", "y = MaxPool <kernel_shape = [4, 4], strides = [4, 4], ceil_mode = 1> (x)", pooled);
}

#[test]
#[ignore = "needs 5 GB"]
fn products() {
    let nodes =
        "w = ConstantOfShape <value = int8[1] {1}> (size)  sums = MatMulInteger (x, w)  y = Cast <to = 2> (sums)";
    let rows = MARKS.into_iter().flat_map(|[row, _]| row * 16..(row + 1) * 16);
    assert_marks(&format!("int64[2] size = {{{COLUMNS}, 16}}"), nodes, rows);
}

#[test]
#[ignore = "needs 5 GB"]
fn indices_in_the_data() {
    let flat = "flat = Reshape (x, all)";
    assert_marks("int64[1] all = {-1}", &format!("{flat}  at = NonZero (flat)  y = Gather (flat, at)"), 0..MARKS.len());
    let last = format!("{flat}  at = ArgMax <select_last_index = 1> (flat)  y = Gather (flat, at)");
    assert_marks("int64[1] all = {-1}", &last, [0]);
    let constants = format!("int64[1] all = {{-1}}, int64[1] at = {{-2}}, uint8[1] mark = {{{MARK}}}");
    let marks = each_mark(|row, column| row * COLUMNS + column).into_iter().chain([ROWS * COLUMNS - 2]);
    assert_marks(&constants, &format!("{flat}  y = ScatterElements (flat, at, mark)"), marks);
}
