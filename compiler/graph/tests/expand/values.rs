//! Results in the corners that ONNX's own node tests leave out.

use itertools::{Itertools, iproduct};
use kiln_graph::Attribute::{self, Int, Ints};
use kiln_tensor::Tensor;

use crate::model::*;

/// 1, 2, 3 and so on.
fn counting(shape: &[usize]) -> Tensor {
    Tensor::new(shape, &(1..=shape.iter().product()).map(|n: usize| n as f32).collect_vec())
}

fn run<const N: usize>(op_type: &str, operands: &[Tensor], attributes: [(&str, Attribute); N]) -> Tensor {
    let mut m = Sketch::new();
    let operands = operands.iter().map(|operand| m.constant(operand.clone())).collect_vec();
    m.node_with(op_type, &operands, attributes);
    m.evaluated()
}

#[test]
fn transposed_convolution_scatters_each_input() {
    const LENGTH: i64 = 3;
    for (kernel, stride, dilation, pad) in iproduct!(1..=4, 1..=3, 1..=2, 0..=1) {
        // Two groups, each of one input and two outputs.
        let size = (LENGTH - 1) * stride + (kernel - 1) * dilation + 1 - pad;
        let mut expected = vec![0.0; 4 * size as usize];
        for (channel, input, tap) in iproduct!(0..4, 0..LENGTH, 0..kernel) {
            let at = input * stride + tap * dilation - pad;
            if at >= 0 {
                let product = (channel / 2 * LENGTH + input + 1) * (channel * kernel + tap + 1);
                expected[(channel * size + at) as usize] += product as f32;
            }
        }
        let operands = [counting(&[1, 2, LENGTH as usize]), counting(&[2, 2, kernel as usize])];
        let attributes = [
            ("group", Int(2)),
            ("strides", Ints(vec![stride])),
            ("dilations", Ints(vec![dilation])),
            ("pads", Ints(vec![pad, 0])),
        ];
        let expected = Tensor::new(&[1, 4, size as usize], &expected);
        assert_eq!(run("ConvTranspose", &operands, attributes), expected, "{kernel} {stride} {dilation} {pad}");
    }
}

#[test]
fn slices_clamp_any_bounds() {
    let bounds = [i64::MIN, -5, -2, 0, 1, 3, i64::MAX];
    for (start, end, step) in iproduct!(bounds, bounds, [i64::MIN, -2, -1, 1, 2, i64::MAX]) {
        let clamp =
            |bound: i64, least| (if bound < 0 { bound + 3 } else { bound }).clamp(least, 3 - i64::from(step < 0));
        let (first, stop) = (clamp(start, 0), clamp(end, -i64::from(step < 0)));
        let positions = std::iter::successors(Some(first), |at| at.checked_add(step));
        let taken = positions.take_while(|&at| if step > 0 { at < stop } else { at > stop });
        let expected = Tensor::vector(&taken.map(|at| at as f32 + 1.0).collect_vec());
        let [starts, ends, axes, steps] = [start, end, 0, step].map(|entry| Tensor::vector(&[entry]));
        assert_eq!(run("Slice", &[counting(&[3]), starts, ends, axes, steps], []), expected, "{start}:{end}:{step}");
    }
}

#[test]
fn padding_copies_from_the_cropped_data() {
    let pad = |mode: &str| {
        run("Pad", &[counting(&[4]), Tensor::vector(&[2i64, -1])], [("mode", Attribute::String(mode.into()))])
    };
    assert_eq!(pad("wrap"), Tensor::vector(&[2f32, 3.0, 1.0, 2.0, 3.0]));
    assert_eq!(pad("reflect"), Tensor::vector(&[3f32, 2.0, 1.0, 2.0, 3.0]));
}

#[test]
fn an_overhang_is_not_padding() {
    let attributes = [
        ("kernel_shape", Ints(vec![2])),
        ("strides", Ints(vec![2])),
        ("ceil_mode", Int(1)),
        ("count_include_pad", Int(1)),
    ];
    assert_eq!(run("AveragePool", &[counting(&[1, 1, 3])], attributes), Tensor::new(&[1, 1, 2], &[1.5f32, 3.0]));
}

#[test]
fn integer_powers_are_exact() {
    let operands = [Tensor::vector(&[3i64, -1, -1, 2, 0]), Tensor::vector(&[39i64, 1001, -3, -1, 0])];
    assert_eq!(run("Pow", &operands, []), Tensor::vector(&[3i64.pow(39), -1, -1, 0, 1]));
}

#[test]
fn regions_pool_their_own_bins() {
    let regions = Tensor::new(&[2, 5], &[0f32, 0.0, 0.0, 3.0, 1.0, 0.0, 3.0, 2.0, 6.0, 2.0]);
    let pooled = run("MaxRoiPool", &[counting(&[1, 1, 3, 4]), regions], [("pooled_shape", Ints(vec![1, 2]))]);
    assert_eq!(pooled, Tensor::new(&[2, 1, 1, 2], &[6f32, 8.0, 12.0, 0.0]));
}
