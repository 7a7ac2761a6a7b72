//! Fourier transforms.

use std::f64::consts::TAU;

use crate::{assert_close, assert_gives, outputs};

/// A product, a power of two, and a chirp of a length that is fixed or not.
#[test]
fn every_route_matches_the_definition() {
    for (length, fixed) in [(12, true), (1024, true), (1000, true), (7, false), (1, false)] {
        let size = format!("int64 n = {{{length}}}");
        let (input, constant) =
            if fixed { (String::new(), format!("<{size}>")) } else { (format!(", {size}"), "".into()) };
        let found =
            outputs(&format!("m (float[1, 3, 1] x = {{1, -2, 5}}{input}) => (y) {constant} {{ y = DFT (x, n) }}"));
        let part = |bin: usize, wave: fn(f64) -> f64| {
            let terms = [1.0, -2.0, 5.0].into_iter().zip(0..length);
            terms.map(|(x, at)| x * wave(-TAU * (at * bin) as f64 / length as f64)).sum::<f64>()
        };
        let expected: Vec<f64> = (0..length).flat_map(|bin| [part(bin, f64::cos), part(bin, f64::sin)]).collect();
        assert_close(&found[0], &expected, 1e-5);
    }
}

#[test]
fn half_a_spectrum_restores_a_signal_of_odd_length() {
    assert_gives(
        "m (float[1, 5, 1] x = {1, -2, 5, 0, 3}, int64 n = {5}) => (y) {
            half = DFT <onesided = 1> (x)
            y = DFT <onesided = 1, inverse = 1> (half, n) }",
        &[&[1.0, -2.0, 5.0, 0.0, 3.0]],
    );
}

#[test]
fn frames_are_windowed() {
    assert_gives(
        "m (float[1, 6, 1] x = {1, 2, 3, 4, 5, 6}, int64 step = {2}) => (y) <int64 n = {4}> {
            window = HannWindow (n)
            y = STFT (x, step, window) }",
        &[&[6., 0., -3., 1., 0., 0., 10., 0., -5., 1., 0., 0.]],
    );
}
