//! Resizing and sampling.

use kiln::graph::expand::expand;

use crate::{assert_fails, assert_gives, model};

#[test]
fn repeating_elements_is_a_view() {
    let graph = expand(&model("m (float[n, h] x) => (y) <float[2] s = {1, 3}> { y = Resize (x, \"\", s) }")).unwrap();
    let result = graph.outputs[0].value;
    assert_eq!(graph[result].ty.as_tensor().unwrap().shape[1], kiln::tensor::Dim::symbol("h") * 3);
    assert!(graph[graph.producer(result)].formula().unwrap().as_view().is_some());
}

#[test]
fn flooring_half_pixels_is_not_repeating() {
    assert_gives(
        r#"m (float[3] x = {1, 2, 3}) => (y) <float[1] s = {2}> { y = Resize <nearest_mode = "floor"> (x, "", s) }"#,
        &[&[1.0, 1.0, 1.0, 2.0, 2.0, 3.0]],
    );
}

#[test]
fn a_run_time_scale_of_one_mixes_nothing() {
    let inf = f64::INFINITY;
    assert_gives(
        r#"m (float[2, 2] x = {0, 4, inf, inf}, float[2] s = {1, 2}) => (y) { y = Resize <mode = "linear"> (x, "", s) }"#,
        &[&[0.0, 1.0, 3.0, 4.0, inf, inf, inf, inf]],
    );
    assert_fails(r#"m (float[1] x = {0}, float[1] s = {-1}) => (y) { y = Resize (x, "", s) }"#, "not positive");
}

#[test]
fn wild_coordinates_stay_inside_the_image() {
    let graph = |padding: &str| {
        format!(
            r#"m (float[1, 1, 3] x = {{1, 2, 4}}, float[1, 4, 1] g = {{0.5, 1.5, -1e30, inf}}) => (y) {{
                y = GridSample <align_corners = 1, padding_mode = "{padding}"> (x, g) }}"#
        )
    };
    assert_gives(&graph("zeros"), &[&[3.0, 2.0, 0.0, 0.0]]);
    assert_gives(&graph("border"), &[&[3.0, 4.0, 1.0, 4.0]]);
}

#[test]
fn each_region_has_its_own_number_of_samples() {
    let graph = |owner: i32| {
        format!(
            "m (float[1, 1, 1, 4] x = {{1, 2, 4, 9}}, float[2, 4] r = {{0, 0, 4, 1, 2, 0, 3, 1}},
                int64[2] owners = {{0, {owner}}}) => (y) {{ y = RoiAlign (x, r, owners) }}"
        )
    };
    assert_gives(&graph(0), &[&[4.0, 4.0]]);
    assert_fails(&graph(1), "out of range");
}

#[test]
fn overlapping_blocks_add_up() {
    assert_gives(
        "m (float[1, 3, 2] x = {1, 10, 2, 20, 3, 30}, int64[1] image = {5}, int64[1] block = {3}) => (y) {
            y = Col2Im <strides = [2]> (x, image, block) }",
        &[&[1.0, 2.0, 13.0, 20.0, 30.0]],
    );
}

#[test]
fn taps_move_by_their_offsets() {
    assert_gives(
        "m (float[1, 1, 3] x = {2, 4, 8}, float[1, 1, 2] w = {1, 10}, float[1, 2, 2] o = {-0.5, 0, 0.5, 7}) => (y) {
            y = DeformConv (x, w, o) }",
        &[&[61.0, 4.0]],
    );
}

#[test]
fn a_pooling_window_may_overhang_a_short_input_by_less_than_a_stride() {
    for data in ["d = Identity (x)", "d = Compress <axis = 2> (x, all)"] {
        let graph = |operator: &str, kernel: usize, stride: usize| {
            let node = format!("{operator} <kernel_shape = [{kernel}], strides = [{stride}]>");
            format!("m (float[1, 1, 2] x = {{1, 2}}, bool[2] all = {{1, 1}}) => (y) {{ {data} y = {node} (d) }}")
        };
        assert_gives(&graph("MaxPool", 4, 3), &[&[2.0]]);
        assert_gives(&graph("AveragePool", 3, 2), &[&[1.5]]);
        assert_gives(&graph("MaxPool", 3, 1), &[&[]]);
        assert_fails(&graph("MaxPool", 6, 2), "the window does not fit");
    }
}

#[test]
fn windows_that_overlap_widely_are_pooled_row_by_row() {
    let window = "<kernel_shape = [5, 2], pads = [2, 1, 2, 0]> (x)";
    assert_gives(
        &format!(
            "m (float[1, 1, 4, 2] x = {{8, 1, 2, 3, 5, 4, 6, 7}}) => (greatest, mean) {{
                greatest = MaxPool {window}  mean = AveragePool {window} }}"
        ),
        &[&[8., 8., 8., 8., 8., 8., 6., 7.], &[5., 23. / 6., 5.25, 4.5, 5.25, 4.5, 13. / 3., 4.5]],
    );
}
