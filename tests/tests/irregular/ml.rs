//! The operators of `ai.onnx.ml`.

use kiln::Options;

use crate::{assert_fails, assert_gives, model};

/// A tree that asks whether feature 1 is at most 2, whose false branch leads to `otherwise`, and one that is a leaf.
fn classifier(otherwise: i32, feature: i32) -> String {
    format!(
        r#"m (float[3, 2] x = {{0, 2, 0, 2.5, 0, nan}}) => (name, shares) {{
            label, scores = ai.onnx.ml.TreeEnsembleClassifier <
                nodes_treeids = [0, 0, 0, 1], nodes_nodeids = [0, 5, 7, 0], nodes_featureids = [{feature}, 0, 0, 0],
                nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF", "LEAF"], nodes_values = [2.0, 0.0, 0.0, 0.0],
                nodes_truenodeids = [5, 0, 0, 0], nodes_falsenodeids = [{otherwise}, 0, 0, 0],
                nodes_missing_value_tracks_true = [1, 0, 0, 0], classlabels_strings = ["no", "*/ \"yes\"??/"],
                class_treeids = [0, 0, 1], class_nodeids = [5, 7, 0], class_ids = [0, 0, 0],
                class_weights = [0.125, 0.5, 0.25]> (x)
            name = Identity (label)
            shares = ai.onnx.ml.ZipMap <classlabels_strings = ["no", "*/ \"yes\"??/"]> (scores) }}"#
    )
}

#[test]
fn votes_for_one_of_two_classes_give_both_probabilities() {
    assert_gives(&classifier(7, 1), &[&[0.0, 1.0, 0.0], &[0.625, 0.375, 0.25, 0.75, 0.625, 0.375]]);
}

#[test]
fn malformed_trees_are_refused() {
    assert_fails(&classifier(0, 1), "cycle");
    assert_fails(&classifier(6, 1), "tree 0 has no node 6");
    assert_fails(&classifier(7, 2), "too few features");
}

#[test]
fn classes_reach_the_descriptor_and_the_header() {
    let program = kiln::compile(model(&classifier(7, 1)), &Options::reference()).unwrap();
    for output in &program.descriptor().outputs {
        assert_eq!(output.classes, ["no", "*/ \"yes\"??/"]);
    }
    assert!(program.header().contains("_class_name(int64_t index)"));
    assert!(program.header().contains(r#""*/ \042yes\042\077\077/""#));
}

#[test]
fn features_flow_into_a_linear_model() {
    assert_gives(
        "m (float[2, 2] x = {nan, 3, 5, 1}) => (label, scores) {
            whole = ai.onnx.ml.Imputer <imputed_value_floats = [1.0, 9.0], replaced_value_float: float = nan> (x)
            scaled = ai.onnx.ml.Scaler <offset = [1.0], scale = [0.5, 2.0]> (whole)
            label, scores = ai.onnx.ml.LinearClassifier <
                coefficients = [1.0, -1.0], intercepts = [0.5], classlabels_ints = [10, 20]> (scaled) }",
        &[&[10.0, 20.0], &[3.5, -3.5, -2.5, 2.5]],
    );
}

#[test]
fn contests_decide_labels_and_probabilities() {
    let graph = |calibration: &str| {
        format!(
            "m (float[1, 1] x = {{2}}) => (label, scores) {{
                label, scores = ai.onnx.ml.SVMClassifier <
                    classlabels_ints = [4, 5, 6], vectors_per_class = [1, 1, 1], support_vectors = [1.0, 2.0, 3.0],
                    coefficients = [1.0, -1.0, -1.0, 2.0, 2.0, -1.0], rho = [0.0, 3.0, 1.0]{calibration}> (x) }}"
        )
    };
    assert_gives(&graph(""), &[&[5.0], &[-2.0, 1.0, 3.0]]);
    // These give each contest the odds that probabilities of 1/4, 1/2 and 1/4 imply.
    let calibrated = crate::outputs(&graph(", prob_a = [0.0, 0.0, 0.0], prob_b = [0.693147, 0.0, -0.693147]"));
    crate::assert_close(&calibrated[1], &[0.25, 0.5, 0.25], 0.005);
}

#[test]
fn the_last_equal_key_counts_and_nan_is_a_key() {
    assert_gives(
        "m (float[4] x = {2, nan, -0.0, 5}) => (y) {
            y = ai.onnx.ml.LabelEncoder <keys_floats = [2.0, nan, 0.0, 2.0], values_int64s = [1, 2, 3, 4]> (x) }",
        &[&[4.0, 2.0, 3.0, -1.0]],
    );
}

#[test]
fn an_unknown_category_is_zeros_or_an_error() {
    let graph = |zeros: i32| {
        format!(
            "m (int64[2] x = {{3, 4}}) => (y) {{ y = ai.onnx.ml.OneHotEncoder <cats_int64s = [7, 3], zeros = {zeros}> (x) }}"
        )
    };
    assert_gives(&graph(1), &[&[0.0, 1.0, 0.0, 0.0]]);
    assert_fails(&graph(0), "out of range");
}
