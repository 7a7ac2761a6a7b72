//! The fast methods against sums in `f64`, on data that would expose them: each result must be as accurate as its own
//! terms allow, whatever else is in the tensors.

use itertools::iproduct;
use kiln::{Backend, Bindings, Options, Precision, Values, random_tensor};
use kiln_tensor::{DType, Datum, Tensor};
use kiln_tests::models::HEADER;

/// The error allowed, relative to the sum of the magnitudes of a result's terms.
const TOLERANCE: f64 = 1e-5;

const ROWS: usize = 250;
const DEPTH: usize = Product::DEPTH;
const COLUMNS: usize = Product::COLUMNS;

const SIDE: usize = 12;
const CHANNELS: usize = 32;

/// Random elements, each changed by a function of its row-major position.
fn tensor(shape: &[usize], seed: u64, change: impl Fn(usize, f32) -> f32) -> Tensor {
    let random = random_tensor(DType::F32, shape, seed).unwrap();
    let elements = random.elements::<f32>().unwrap();
    Tensor::new(shape, &elements.iter().enumerate().map(|(at, &x)| change(at, x)).collect::<Vec<_>>())
}

/// A power of ten from 1e-9 to 1e9.
pub fn wild(seed: usize) -> f32 {
    10f32.powi((seed * 7 % 19) as i32 - 9)
}

/// The result, and the schedules that were used. The second factor is a constant if it is named `w`.
fn run(text: &str, x: &Tensor, (name, w): (&str, &Tensor), precision: Precision) -> (Vec<f64>, Vec<String>) {
    let (constants, inputs): (Vec<_>, Vec<_>) =
        [("x".to_owned(), x.clone()), (name.to_owned(), w.clone())].into_iter().partition(|(name, _)| name == "w");
    let constants = constants.into_iter().collect();
    let model =
        Bindings { constants, ..Bindings::default() }.apply(&kiln::parse(&format!("{HEADER}{text}")).unwrap()).unwrap();
    let (triple, cpu) = (Some("x86_64-unknown-linux-gnu".into()), Some("znver5".into()));
    let program =
        kiln::compile(model, &Options { backend: Backend::Interp, triple, cpu, precision, ..Options::default() })
            .unwrap();
    let inputs: Values = inputs.into_iter().map(|(name, tensor)| (name, Datum::Tensor(tensor))).collect();
    let outputs = program.session(1).unwrap().run(&inputs).unwrap();
    let Datum::Tensor(y) = &outputs[0] else { panic!("not a tensor") };
    (y.to_f64s().unwrap(), program.descriptor().kernels.iter().map(|kernel| kernel.schedule.clone()).collect())
}

#[track_caller]
fn assert_sum(found: f64, terms: impl Iterator<Item = f64>, tolerance: f64) {
    let (sum, magnitude) = terms.fold((0.0, 0.0), |(sum, magnitude), term| (sum + term, magnitude + term.abs()));
    let close = if sum.is_finite() {
        (found - sum).abs() <= tolerance * magnitude
    } else {
        found == sum || found.is_nan() && sum.is_nan()
    };
    assert!(close, "found {found:e} for {sum:e}, a sum of terms that come to {magnitude:e}");
}

/// Two random matrices, whose elements are changed by functions of their row and column.
pub struct Product([Tensor; 2]);

impl Product {
    pub const DEPTH: usize = 160;
    pub const COLUMNS: usize = 88;

    pub fn new(data: impl Fn(usize, usize, f32) -> f32, weight: impl Fn(usize, usize, f32) -> f32) -> Product {
        Product::of_depth(DEPTH, data, weight)
    }

    fn of_depth(
        depth: usize,
        data: impl Fn(usize, usize, f32) -> f32,
        weight: impl Fn(usize, usize, f32) -> f32,
    ) -> Product {
        let x = tensor(&[ROWS * DEPTH / depth, depth], 1, |at, x| data(at / depth, at % depth, x));
        Product([x, tensor(&[depth, COLUMNS], 2, |at, w| weight(at / COLUMNS, at % COLUMNS, w))])
    }

    /// As [`run`], with this name for the right factor.
    pub fn run(&self, name: &str, precision: Precision) -> (Vec<f64>, Vec<String>) {
        let Product([x, w]) = self;
        let text =
            format!("m (float{:?} x, float{:?} {name}) => (y) {{ y = MatMul (x, {name}) }}", x.shape(), w.shape());
        run(&text, x, (name, w), precision)
    }

    /// Gives the schedules.
    #[track_caller]
    pub fn check(&self, name: &str, precision: Precision, tolerance: f64) -> Vec<String> {
        let (y, schedules) = self.run(name, precision);
        let [x, w] = self.0.each_ref().map(|factor| factor.to_f64s().unwrap());
        for (found, (row, column)) in y.into_iter().zip(iproduct!(x.chunks(w.len() / COLUMNS), 0..COLUMNS)) {
            assert_sum(found, row.iter().zip(w.chunks(COLUMNS)).map(|(x, w)| x * w[column]), tolerance);
        }
        schedules
    }
}

/// Checks a product with weights, and one with the same matrix as an input, which is balanced at run time. Gives
/// whether the first was paired.
#[track_caller]
fn check_product(data: impl Fn(usize, usize, f32) -> f32, weight: impl Fn(usize, usize, f32) -> f32) -> bool {
    let product = Product::new(data, weight);
    assert_eq!(product.check("v", Precision::F32, TOLERANCE), ["paired"]);
    product.check("w", Precision::F32, TOLERANCE) == ["paired"]
}

/// Gives whether Winograd's method was used.
#[track_caller]
fn check_convolution(data: impl Fn(usize, usize, f32) -> f32, weight: impl Fn(usize, usize, f32) -> f32) -> bool {
    let x = tensor(&[1, SIDE, SIDE, CHANNELS], 3, |at, x| data(at / CHANNELS, at % CHANNELS, x));
    let w = tensor(&[CHANNELS, CHANNELS, 3, 3], 4, |at, w| weight(at / 9 % CHANNELS, at % 9, w));
    let text = format!(
        "m (float[1, {SIDE}, {SIDE}, {CHANNELS}] x, float[{CHANNELS}, {CHANNELS}, 3, 3] w) => (y) {{
            t = Transpose <perm = [0, 3, 1, 2]> (x)
            y = Conv (t, w)
        }}"
    );
    let (y, schedules) = run(&text, &x, ("w", &w), Precision::F32);
    let (x, w) = (x.to_f64s().unwrap(), w.to_f64s().unwrap());
    for (found, (filter, i, j)) in y.into_iter().zip(iproduct!(0..CHANNELS, 0..SIDE - 2, 0..SIDE - 2)) {
        let term = |(c, tap): (usize, usize)| {
            x[((i + tap / 3) * SIDE + j + tap % 3) * CHANNELS + c] * w[(filter * CHANNELS + c) * 9 + tap]
        };
        assert_sum(found, iproduct!(0..CHANNELS, 0..9).map(term), TOLERANCE);
    }
    schedules.contains(&"winograd".to_owned())
}

#[test]
fn pairing_withstands_badly_scaled_rows_columns_and_features() {
    assert!(check_product(|row, _, x| x * wild(row), |_, column, w| w * wild(column)));
    assert!(check_product(|_, k, x| x * wild(k), |k, _, w| w / wild(k)));
    assert!(check_product(|_, _, x| x + 100.0, |_, _, w| w));
}

#[test]
fn pairing_leaves_odd_rows_to_ordinary_products() {
    for odd in [f32::NAN, f32::INFINITY, 1e12, 1e30] {
        let weight = |k, column, w| if k == 5 && column == 9 { 0.0 } else { w };
        assert!(check_product(|row, k, x| if row == 7 && k == 5 { odd } else { x }, weight));
    }
    assert!(check_product(|row, _, x| [0.0, 1e-25 * x, x][row % 3], |_, _, w| w));
}

#[test]
fn pairing_declines_weights_that_shield_outputs_from_inputs() {
    let blocks = |k, column, w| if (k < DEPTH / 2) == (column < COLUMNS / 2) { w } else { 0.0 };
    assert!(!check_product(|_, k, x| if k < DEPTH / 2 { x * 1e8 } else { x }, blocks));
}

#[test]
fn pairing_coded_weights_leaves_uneven_rows_to_ordinary_products() {
    // Each column is blind to a quarter of the features, which in some rows are huge.
    let weight = |k: usize, column: usize, w: f32| if k / 192 == column % 4 { 0.0 } else { (7.0 * w).round() / 8.0 };
    let product = Product::of_depth(768, |row, k, x| if row % 20 == 7 && k < 192 { x * 1e8 } else { x }, weight);
    assert_eq!(product.check("w", Precision::F32, TOLERANCE), ["codes"]);
}

#[test]
fn pairing_withstands_odd_steps_and_columns_of_the_right_factor() {
    for odd in [f32::NAN, f32::INFINITY, 0.0, 1e-25, 1e12, 1e30] {
        check_product(|_, _, x| x, |_, column, w| if column == 9 { odd * w } else { w });
        // As where attention gives no weight to a position.
        check_product(|_, k, x| if k < 20 { 0.0 } else { x }, |k, _, w| if k < 20 { odd * w } else { w });
    }
}

#[test]
fn winograd_keeps_spikes_and_nans_local() {
    for (odd, pixel) in iproduct!([f32::NAN, f32::NEG_INFINITY, -1e6, 300.0], [0, 5 * SIDE + 6]) {
        assert!(check_convolution(|at, channel, x| if at == pixel && channel == 3 { odd } else { x }, |_, _, w| w));
    }
}

#[test]
fn winograd_withstands_badly_scaled_channels_and_regions() {
    let spiked = |pixel, channel, x: f32| x * wild(channel) * if pixel == 40 && channel == 0 { 1e6 } else { 1.0 };
    assert!(check_convolution(spiked, |channel, _, w| w / wild(channel)));
    assert!(check_convolution(|pixel, _, x| if pixel % SIDE < 5 { 0.0 } else { x }, |_, _, w| w));
}

#[test]
fn winograd_on_long_filters_withstands_spikes_of_every_height() {
    const LENGTH: usize = 400;
    for taps in [5, 7] {
        // A spike in every 41st position, each twice as high as the last.
        let spike = |position: usize| if position % 41 == 20 { 2f32.powi(position as i32 / 41 + 2) } else { 1.0 };
        let x = tensor(&[1, LENGTH, CHANNELS], 5, |at, x| x * spike(at / CHANNELS));
        let w = tensor(&[2 * CHANNELS, CHANNELS, taps], 6, |_, w| w);
        let text = format!(
            "m (float[1, {LENGTH}, {CHANNELS}] x, float[{}, {CHANNELS}, {taps}] w) => (y) {{
                t = Transpose <perm = [0, 2, 1]> (x)
                y = Conv (t, w)
            }}",
            2 * CHANNELS
        );
        let (y, schedules) = run(&text, &x, ("w", &w), Precision::F32);
        assert!(schedules.contains(&"winograd".to_owned()));
        let (x, w) = (x.to_f64s().unwrap(), w.to_f64s().unwrap());
        for (found, (filter, i)) in y.into_iter().zip(iproduct!(0..2 * CHANNELS, 0..=LENGTH - taps)) {
            let term = |(c, tap): (usize, usize)| x[(i + tap) * CHANNELS + c] * w[(filter * CHANNELS + c) * taps + tap];
            assert_sum(found, iproduct!(0..CHANNELS, 0..taps).map(term), TOLERANCE);
        }
    }
}

#[test]
fn winograd_declines_masked_filters() {
    assert!(!check_convolution(|_, _, x| x, |_, tap, w| if tap > 4 { 0.0 } else { w }));
}

#[test]
fn winograd_declines_a_filter_with_one_huge_weight() {
    let is_first = std::cell::Cell::new(true);
    let weight = |channel, tap, w| if (channel, tap) == (3, 0) && is_first.replace(false) { 1e9 } else { w };
    assert!(!check_convolution(|pixel, _, x| if pixel % 5 == 0 { 0.0 } else { x }, weight));
}
