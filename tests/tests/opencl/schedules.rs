//! Each schedule on a device, with sizes that fill no tile.

use kiln_tests::Check;

use crate::{on_device, on_gpu, schedules};

const LAYER: &str = "m (float[n, 20] x, float[20, 70] w, float[70] w_bias) => (y) {
    p = Gemm (x, w, w_bias)
    y = Relu (p)
}";

fn convolution(channels: usize, side: usize, attributes: &str) -> String {
    format!(
        "m (float[1, {channels}, {side}, {side}] x, float[{channels}, {channels}, 3, 3] w) => (y) {{
            y = Conv <pads = [1, 1, 1, 1] {attributes}> (x, w)
        }}"
    )
}

fn attention(keys: &str) -> String {
    format!(
        "m (float[2, 11, 8] q, float[2, {keys}, 8] k, float[2, {keys}, 8] v) => (y) {{
            t = Transpose <perm = [0, 2, 1]> (k)
            s = MatMul (q, t)
            p = Softmax (s)
            y = MatMul (p, v)
        }}"
    )
}

#[track_caller]
fn assert_scheduled(schedule: &str, check: Check) {
    let chosen = schedules(&check);
    assert!(chosen.iter().any(|name| name == schedule), "expected {schedule}, found {chosen:?}");
    check.assert_right();
}

#[test]
fn cpu_products_convolutions_and_attention() {
    let (layer, attention) = (on_device(LAYER).dim("n", 29), on_device(&attention("n")).dim("n", 37));
    for check in [layer, attention, on_device(&convolution(32, 14, ""))] {
        assert!(schedules(&check).iter().all(|name| !name.starts_with('(')));
        check.assert_right();
    }
}

#[test]
fn gpu_maps_in_vectors_and_pieces() {
    let model = "m (float[n, 40] a, float[37, n] b) => (y, z) {
        t = Transpose (b)
        y = Concat <axis = 1> (a, t)
        z = Exp (a)
    }";
    assert_scheduled("map", on_gpu(model).dim("n", 5));
}

#[test]
fn gpu_products_of_any_number_of_rows() {
    for rows in [0, 1, 35] {
        assert_scheduled("tiled product", on_gpu(LAYER).dim("n", rows));
    }
}

#[test]
fn gpu_batched_products_of_integers() {
    let model = "m (uint8[2, 9, 21] a, int8[2, 21, 12] b) => (y) { y = MatMulInteger (a, b) }";
    assert_scheduled("tiled product", on_gpu(model));
}

#[test]
fn gpu_convolutions_gather_their_windows() {
    assert_scheduled("tiled product", on_gpu(&convolution(8, 9, ", strides = [2, 2]")));
}

#[test]
fn gpu_reductions_along_and_across_memory() {
    let along = "m (float[3, 1030] x) => (y) { y = ReduceMax (x) }";
    let across = "m (float[n, 20] x) => (y) <int64[1] axes = {0}> { y = ReduceMean (x, axes) }";
    assert_scheduled("group reduce", on_gpu(along));
    assert_scheduled("group reduce", on_gpu(across).dim("n", 45));
}

#[test]
fn gpu_norms_keep_their_rows_in_a_group() {
    let model = "m (float[13, 96] x, float[96] w) => (y) { y = LayerNormalization (x, w) }";
    assert_scheduled("group rows", on_gpu(model));
}

#[test]
fn gpu_attention_is_one_kernel_whether_or_not_its_scores_fit_local_memory() {
    for (check, has_scratch) in [(on_gpu(&attention("20")), false), (on_gpu(&attention("n")).dim("n", 19), true)] {
        assert_eq!(schedules(&check), ["tiled products"]);
        assert_eq!(check.program().opencl_source().unwrap().contains("scratch"), has_scratch);
        check.assert_right();
    }
}
