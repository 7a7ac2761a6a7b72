//! The distributions of random operators.

use kiln::Options;

use crate::{assert_close, outputs, run};

fn mean(values: &[f64], function: impl Fn(f64) -> f64) -> f64 {
    values.iter().map(|&x| function(x)).sum::<f64>() / values.len() as f64
}

#[test]
fn normal_numbers_have_their_moments() {
    let drawn = &outputs("m () => (y) { y = RandomNormal <shape = [200, 200], mean = 3.0, scale = 2.0> () }")[0];
    let moments = [1, 2, 3, 4].map(|power| mean(drawn, |x| ((x - 3.0) / 2.0).powi(power)));
    assert_close(&moments[..2], &[0.0, 1.0], 0.03);
    assert_close(&moments[2..], &[0.0, 3.0], 0.2);
}

#[test]
fn uniform_numbers_fill_their_range() {
    let drawn = &outputs("m () => (y) { y = RandomUniform <shape = [40000], low = -1.0, high = 3.0> () }")[0];
    let shares = [-1.0, 0.0, 1.0, 2.0].map(|unit| mean(drawn, |x| f64::from(x.floor() == unit)));
    assert_close(&shares, &[0.25; 4], 0.01);
}

#[test]
fn choices_follow_their_probabilities() {
    let drawn = outputs(
        "m (float[1, 3] logits = {1000, -inf, 1001.0986}, float p = {0.2}) => (classes, hits) <int64[1] n = {20000}> {
            classes = Multinomial <sample_size = 20000> (logits)
            all = Expand (p, n)
            hits = Bernoulli (all) }",
    );
    assert_close(&[0.0, 1.0, 2.0].map(|class| mean(&drawn[0], |x| f64::from(x == class))), &[0.25, 0.0, 0.75], 0.015);
    assert_close(&[mean(&drawn[1], |x| x)], &[0.2], 0.015);
}

#[test]
fn nodes_differ_unless_they_share_a_seed_and_back_ends_agree() {
    let graph = "m (float[3] x = {0, 0, 0}) => (a, b, c, d) {
        a = RandomUniformLike (x)
        b = RandomUniformLike (x)
        c = RandomUniformLike <seed = 1.5> (x)
        d = RandomUniformLike <seed = 1.5> (x) }";
    let drawn = outputs(graph);
    assert!(drawn[0] != drawn[1] && drawn[1] != drawn[2] && drawn[2] == drawn[3]);
    assert_eq!(drawn, run(graph, &Options::reference()).unwrap());
}
