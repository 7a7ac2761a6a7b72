//! TopK against the standard library's stable sort.

use kiln::tensor::{Datum, Tensor};
use kiln::{Options, Session, Values};

use crate::model;

const ROWS: usize = 3;

/// Finds the greatest `k` of each row of `x`, once that is cast to the type with this code.
fn greatest(code: i32, options: &Options) -> Session {
    let graph =
        format!("m (double[{ROWS}, n] x, int64[1] k) => (y) {{ c = Cast <to = {code}> (x) v, y = TopK (c, k) }}");
    kiln::compile(model(&graph), options).unwrap().session(2).unwrap()
}

#[track_caller]
fn assert_ranks(session: &mut Session, rows: &[f64], k: usize) {
    let length = rows.len() / ROWS;
    let ranked = |row: &[f64]| {
        let mut order: Vec<usize> = (0..length).collect();
        // Adding 0 makes the zeros equal.
        order.sort_by(|&a, &b| (row[b] + 0.0).total_cmp(&(row[a] + 0.0)));
        order.into_iter().take(k).map(|position| position as i64)
    };
    let expected: Vec<i64> = rows.chunks(length).flat_map(ranked).collect();
    let inputs = [("x", Tensor::new(&[ROWS, length], rows)), ("k", Tensor::vector(&[k as i64]))];
    let found = session.run(&Values::from(inputs.map(|(name, tensor)| (name.into(), tensor.into())))).unwrap();
    assert_eq!(found["y"], Datum::from(Tensor::new(&[ROWS, k], &expected)), "{k} of {length}");
}

#[test]
fn any_length_and_count_of_every_kind_of_key() {
    let floats = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, -0.5];
    // ONNX's codes of float, double, float16, int8, int32, int64, uint32 and uint64, each with its awkward values.
    let kinds: [(i32, &[f64]); 8] = [
        (1, &floats),
        (11, &floats),
        (10, &floats),
        (3, &[-128.0, 127.0]),
        (6, &[i32::MIN as f64, i32::MAX as f64]),
        (7, &[i64::MIN as f64, i64::MAX as f64]),
        (12, &[u32::MAX as f64]),
        (13, &[u64::MAX as f64]),
    ];
    let mut random = fastrand::Rng::with_seed(0);
    for (code, awkward) in kinds {
        for mut session in [Options::reference(), Options::default()].map(|options| greatest(code, &options)) {
            for length in [1, 7, 8, 9, 24, 25, 65, 300] {
                let mut element =
                    || awkward.get(random.usize(..40)).copied().unwrap_or_else(|| random.u8(..100).into());
                let rows: Vec<f64> = (0..ROWS * length).map(|_| element()).collect();
                [0, 1, length / 3, length].into_iter().for_each(|k| assert_ranks(&mut session, &rows, k));
            }
        }
    }
}

#[test]
fn long_rows_in_which_every_element_beats_the_last() {
    let rows: Vec<f64> = (0..ROWS * 20_001).map(|at| at as f64).collect();
    let mut session = greatest(1, &Options::default());
    [1, 1000, 20_001].into_iter().for_each(|k| assert_ranks(&mut session, &rows, k));
}
