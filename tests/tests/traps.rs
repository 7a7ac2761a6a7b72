//! Corners in which compilers give wrong results, each swept over its kind and compared with plain Rust.

use itertools::{Itertools, iproduct};
use kiln::tensor::{Element, Tensor};
use kiln::{Bindings, Options, Values};
use kiln_tests::Setup;

/// A model that is written node by node, with its inputs and the outputs that they must give.
struct Trap {
    opset: u32,
    parameters: Vec<String>,
    inputs: Values,
    body: String,
    expected: Vec<(String, Tensor)>,
}

impl Trap {
    fn new(opset: u32) -> Trap {
        Trap { opset, parameters: Vec::new(), inputs: Values::new(), body: String::new(), expected: Vec::new() }
    }

    /// Adds an input, declared as in `float[n, 3] x`.
    fn input<T: Element>(mut self, declaration: &str, shape: &[usize], elements: &[T]) -> Trap {
        let name = declaration.split_once("] ").unwrap().1.split(' ').next().unwrap();
        self.inputs.insert(name.into(), Tensor::new(shape, elements).into());
        self.parameters.push(declaration.into());
        self
    }

    /// Adds nodes that must give these elements as `#y`. A `#` makes a name their own.
    fn expect<T: Element>(&mut self, nodes: &str, shape: &[usize], elements: &[T]) -> &mut Trap {
        let nodes = nodes.replace('#', &format!("case{}_", self.expected.len()));
        self.output(&format!("case{}_y", self.expected.len()), &nodes, shape, elements)
    }

    /// Adds nodes, after which `name` must hold these elements.
    fn output<T: Element>(&mut self, name: &str, nodes: &str, shape: &[usize], elements: &[T]) -> &mut Trap {
        self.body += &format!("{nodes}\n");
        self.expected.push((name.into(), Tensor::new(shape, elements)));
        self
    }

    /// Checks the model unoptimised, with its dims open, with its dims fixed, and with its inputs folded in. On any
    /// [other platforms](Setup::requested) it is checked with open and with fixed dims.
    #[track_caller]
    fn check(&self) {
        let Trap { opset, body, .. } = self;
        let (parameters, outputs) = (self.parameters.join(", "), self.expected.iter().map(|it| &it.0).join(", "));
        let text =
            format!(r#"<ir_version: 10, opset_import: ["" : {opset}]> m ({parameters}) => ({outputs}) {{ {body} }}"#);
        let open = kiln::parse(&text).unwrap();
        let constants = self.inputs.iter().map(|(name, datum)| (name.clone(), datum.as_tensor().unwrap().clone()));
        let folded = Bindings { constants: constants.collect(), ..Bindings::default() }.apply(&open).unwrap();
        let fixed = kiln::specialise(&open, &self.inputs).unwrap();
        let expected = self.expected.iter().map(|(name, tensor)| (name.clone(), tensor.clone().into())).collect();
        for (setup, model) in iproduct!(Setup::requested(), [&open, &fixed]) {
            setup.build(model.clone()).assert_gives(&kiln::inputs_of(model, &self.inputs), &expected, TOLERANCE);
        }
        for (way, model, options) in [
            ("unoptimised", open.clone(), Options::reference()),
            ("fixed", fixed, Options::default()),
            ("folded", folded, Options::default()),
            ("open", open, Options::default()),
        ] {
            let inputs = kiln::inputs_of(&model, &self.inputs);
            let found = kiln::compile(model, &options).unwrap().session(1).unwrap().run(&inputs).unwrap();
            for ((name, expected), nodes) in self.expected.iter().zip(body.lines()) {
                let error = kiln::distance(&found[name], &expected.clone().into());
                assert!(error <= TOLERANCE, "{way}, {nodes} gives {:?}, not {expected:?}", found[name]);
            }
        }
    }
}

const TOLERANCE: f64 = 2e-4;
/// A length that takes whole vectors and a remainder on every CPU.
const LONG: usize = 37;

/// Small whole numbers of both signs, none of them 0.
fn numbers(count: usize) -> Vec<f32> {
    (0..count).map(|i| (i * 7 % 11) as f32 * 2.0 - 11.0).collect()
}

fn map<T: Copy, U>(elements: &[T], apply: impl Fn(T) -> U) -> Vec<U> {
    elements.iter().copied().map(apply).collect()
}

fn cycled<T: Copy>(elements: &[T]) -> Vec<T> {
    elements.iter().copied().cycle().take(LONG).collect()
}

fn product(a: &[f32], b: &[f32], depth: usize) -> Vec<f32> {
    let columns = b.len() / depth;
    let dot = |(row, column): (&[f32], usize)| (0..depth).map(|k| row[k] * b[k * columns + column]).sum();
    iproduct!(a.chunks(depth), 0..columns).map(dot).collect()
}

fn softmax(row: &[f32]) -> Vec<f32> {
    let total: f32 = row.iter().map(|x| x.exp()).sum();
    map(row, |x| x.exp() / total)
}

/// Each row less its mean, over its deviation.
fn standardised(x: &[f32], width: usize, epsilon: f64) -> Vec<f32> {
    let standardise = |row: &[f32]| {
        let row = map(row, f64::from);
        let mean = row.iter().sum::<f64>() / width as f64;
        let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / width as f64;
        map(&row, |x| ((x - mean) / (variance + epsilon).sqrt()) as f32)
    };
    x.chunks(width).flat_map(standardise).collect()
}

/// The elements of `x` under each of `count` windows, the first of which starts `before` it.
fn windows(x: &[f32], kernel: usize, stride: usize, before: usize, count: usize) -> impl Iterator<Item = &[f32]> {
    let clamp = move |at: usize| at.saturating_sub(before).min(x.len());
    (0..count).map(move |i| &x[clamp(i * stride)..clamp(i * stride + kernel)])
}

fn greatest(window: &[f32]) -> f32 {
    window.iter().copied().fold(f32::MIN, f32::max)
}

#[test]
fn averages_count_automatic_padding_only_on_request() {
    let x = numbers(7);
    let mut trap = Trap::new(19).input("float[1, 1, n] x", &[1, 1, 7], &x);
    for (kernel, stride, side, counts) in iproduct!([2, 5], [1, 2], ["LOWER", "UPPER"], [0, 1]) {
        let count = x.len().div_ceil(stride);
        let padding = (count - 1) * stride + kernel - x.len();
        let before = if side == "LOWER" { padding.div_ceil(2) } else { padding / 2 };
        let mean = |window: &[f32]| window.iter().sum::<f32>() / if counts == 1 { kernel } else { window.len() } as f32;
        let attributes = format!(r#"kernel_shape = [{kernel}], strides = [{stride}], auto_pad = "SAME_{side}""#);
        let node = format!("#y = AveragePool <{attributes}, count_include_pad = {counts}> (x)");
        trap.expect(&node, &[1, 1, count], &windows(&x, kernel, stride, before, count).map(mean).collect_vec());
    }
    trap.check();
}

#[test]
fn no_pooling_window_starts_in_the_padding_at_the_end() {
    let x = numbers(7);
    let mut trap = Trap::new(22).input("float[1, 1, n] x", &[1, 1, 7], &x);
    for (kernel, stride, pad) in iproduct!([2, 3], [2usize, 3, 4], [0, 1]) {
        let count = ((x.len() + 2 * pad - kernel).div_ceil(stride) + 1).min((x.len() + pad).div_ceil(stride));
        let attributes =
            format!("kernel_shape = [{kernel}], strides = [{stride}], pads = [{pad}, {pad}], ceil_mode = 1");
        let mean = |window: &[f32]| window.iter().sum::<f32>() / window.len() as f32;
        for (pool, reduce) in [("MaxPool", greatest as fn(&[f32]) -> f32), ("AveragePool", mean)] {
            let expected = windows(&x, kernel, stride, pad, count).map(reduce).collect_vec();
            trap.expect(&format!("#y = {pool} <{attributes}> (x)"), &[1, 1, count], &expected);
        }
    }
    trap.check();
}

#[test]
fn a_pooling_window_that_is_longer_than_the_data_has_one_place_or_none() {
    let x = numbers(3);
    let mut trap = Trap::new(22).input("float[1, 1, n] x", &[1, 1, 3], &x);
    for (stride, excess) in iproduct!([2, 3], [1, 2, 3]) {
        let node = format!("#y = MaxPool <kernel_shape = [{}], strides = [{stride}]> (x)", x.len() + excess);
        let expected = Vec::from_iter((excess < stride).then(|| greatest(&x)));
        trap.expect(&node, &[1, 1, expected.len()], &expected);
    }
    trap.check();
}

#[test]
fn the_hardmax_of_an_empty_axis_is_empty() {
    Trap::new(22).input::<f32>("float[2, n] x", &[2, 0], &[]).expect::<f32>("#y = Hardmax (x)", &[2, 0], &[]).check();
}

#[test]
fn explicit_padding_is_data_to_a_pool() {
    let x = map(&numbers(4), |x| -x.abs());
    let mut trap = Trap::new(19).input("float[1, 1, n] x", &[1, 1, 4], &x);
    for fill in [0.0, 5.0] {
        let padded = [&[fill], &x[..], &[fill]].concat();
        let pad = format!(
            "#p = Constant <value_ints = [0, 0, 1, 0, 0, 1]> () #v = Constant <value_float = {fill:?}> () #t = Pad (x, #p, #v)"
        );
        let mean = |window: &[f32]| window.iter().sum::<f32>() / 3.0;
        for (pool, reduce) in [("MaxPool", greatest as fn(&[f32]) -> f32), ("AveragePool", mean)] {
            let expected = padded.windows(3).map(reduce).collect_vec();
            trap.expect(&format!("{pad} #y = {pool} <kernel_shape = [3]> (#t)"), &[1, 1, 4], &expected);
        }
    }
    trap.check();
}

#[test]
fn output_padding_extends_a_transposed_convolution() {
    let (x, w) = (numbers(2 * 4), numbers(2 * 3));
    let mut trap = Trap::new(19).input("float[1, 2, n] x", &[1, 2, 4], &x).input("float[2, 1, 3] w", &[2, 1, 3], &w);
    for (stride, pad, extra, dilation) in iproduct!([2, 3], [0, 1], [0, 1], [1, 2]) {
        let mut whole = vec![0.0; 3 * stride + 2 * dilation + 1 + extra];
        for (channel, i, tap) in iproduct!(0..2, 0..4, 0..3) {
            whole[i * stride + tap * dilation] += x[channel * 4 + i] * w[channel * 3 + tap];
        }
        let attributes = format!("strides = [{stride}], pads = [{pad}, {pad}], dilations = [{dilation}]");
        let node = format!("#y = ConvTranspose <{attributes}, output_padding = [{extra}]> (x, w)");
        trap.expect(&node, &[1, 1, whole.len() - 2 * pad], &whole[pad..whole.len() - pad]);
    }
    trap.check();
}

#[test]
fn nearest_neighbours_stay_inside() {
    let x = numbers(4);
    let mut trap = Trap::new(19).input("float[n] x", &[4], &x);
    let roundings = [
        ("floor", f32::floor as fn(f32) -> f32),
        ("ceil", f32::ceil),
        ("round_prefer_floor", |at| (at - 0.5).ceil()),
        ("round_prefer_ceil", |at| (at + 0.5).floor()),
    ];
    let origins = [("half_pixel", 0.5), ("asymmetric", 0.0)];
    for ((rounding, round), (origin, half), scale) in iproduct!(roundings, origins, [0.5f32, 2.0]) {
        let nearest = |i| x[round((i as f32 + half) / scale - half).clamp(0.0, 3.0) as usize];
        let expected = (0..(4.0 * scale) as usize).map(nearest).collect_vec();
        let attributes = format!(r#"nearest_mode = "{rounding}", coordinate_transformation_mode = "{origin}""#);
        let nodes = format!(r#"#s = Constant <value_floats = [{scale:?}]> () #y = Resize <{attributes}> (x, "", #s)"#);
        trap.expect(&nodes, &[expected.len()], &expected);
    }
    trap.check();
}

#[test]
fn backward_slices_clamp_their_bounds() {
    let x = numbers(10);
    let mut trap = Trap::new(19).input("float[n] x", &[10], &x);
    for (start, end, step) in iproduct!([9, -2, i64::MAX], [0, 9, -4, -11, i64::MIN], [1, 3]) {
        let position = |bound: i64, least| if bound < 0 { bound + 10 } else { bound }.clamp(least, 9);
        let taken = (position(end, -1) + 1..=position(start, 0)).rev().step_by(step);
        let expected = taken.map(|at| x[at as usize]).collect_vec();
        let bounds = [("s", start), ("e", end), ("a", 0), ("k", -(step as i64))];
        let constants = bounds.map(|(name, it)| format!("#{name} = Constant <value_ints = [{it}]> ()")).join(" ");
        trap.expect(&format!("{constants} #y = Slice (x, #s, #e, #a, #k)"), &[expected.len()], &expected);
    }
    trap.check();
}

#[test]
fn negative_indices_count_from_the_end() {
    let (x, indices) = (numbers(5), [-1i64, -5, 2]);
    let mut trap = Trap::new(19).input("float[n] x", &[5], &x).input("int64[m] i", &[3], &indices);
    let (picked, column) = ([x[4], x[0], x[2]], "#a = Constant <value_ints = [1]> () #c = Unsqueeze (i, #a)");
    let scattered = [-5.0f32, x[1], 2.0, x[3], -1.0];
    trap.expect("#y = Gather (x, i)", &[3], &picked)
        .expect("#i = Cast <to = 6> (i) #y = Gather <axis = -1> (x, #i)", &[3], &picked)
        .expect("#y = GatherElements (x, i)", &[3], &picked)
        .expect(&format!("{column} #y = GatherND (x, #c)"), &[3], &picked)
        .expect("#u = Cast <to = 1> (i) #y = ScatterElements (x, i, #u)", &[5], &scattered)
        .expect(&format!("{column} #u = Cast <to = 1> (i) #y = ScatterND (x, #c, #u)"), &[5], &scattered)
        .check();
}

#[test]
fn integers_divide_exactly() {
    let large = (1i64 << 62) + 12345;
    let (a, b) = (cycled(&[7, -7, large, -large, (1 << 53) + 1]), cycled(&[2i64, -2, 1_000_000_007, -3]));
    let each = |apply: fn(i64, i64) -> i64| a.iter().zip(&b).map(|(&a, &b)| apply(a, b)).collect_vec();
    let mut trap = Trap::new(19).input("int64[n] a", &[LONG], &a).input("int64[n] b", &[LONG], &b);
    trap.expect("#y = Div (a, b)", &[LONG], &each(|a, b| a / b))
        .expect("#y = Mod (a, b)", &[LONG], &each(|a, b| (a % b + b) % b))
        .expect("#y = Mod <fmod = 1> (a, b)", &[LONG], &each(|a, b| a % b));
    for divisor in [4, -4, 3] {
        let constant = format!("#d = Constant <value_int = {divisor}> ()");
        trap.expect(&format!("{constant} #y = Div (a, #d)"), &[LONG], &map(&a, |a| a / divisor));
        trap.expect(&format!("{constant} #y = Mod (a, #d)"), &[LONG], &map(&a, |a| (a % divisor + divisor) % divisor));
        let of_size = format!("{constant} #n = Size (a) #m = Neg (#n) #y = Div (#m, #d)");
        trap.expect(&of_size, &[], &[-(LONG as i64) / divisor]);
    }
    trap.check();
}

#[test]
fn each_cast_of_a_chain_loses_what_it_must() {
    let x = cycled(&[0.5f32, -0.9, 1.5, 256.0, 2049.0, -3.25]);
    let chain = |types: &[u32]| {
        let cast = |(at, to)| format!("#t{} = Cast <to = {to}> (#t{at})", at + 1);
        format!(
            "#t0 = Identity (x) {} #y = Cast <to = 1> (#t{})",
            types.iter().enumerate().map(cast).join(" "),
            types.len()
        )
    };
    Trap::new(19)
        .input("float[n] x", &[LONG], &x)
        .expect(&chain(&[6]), &[LONG], &map(&x, f32::trunc))
        .expect(&chain(&[9]), &[LONG], &[1.0f32; LONG])
        .expect(&chain(&[6, 9]), &[LONG], &map(&x, |x| f32::from(x as i32 != 0)))
        .expect(&chain(&[7, 2]), &[LONG], &map(&x, |x| f32::from(x as i64 as u8)))
        .expect(&chain(&[11]), &[LONG], &x)
        .expect(
            "#h = Cast <to = 10> (x) #f = Cast <to = 1> (#h) #y = Sub (x, #f)",
            &[LONG],
            &map(&x, |x| f32::from(x == 2049.0)),
        )
        .check();
}

#[test]
fn activations_keep_nan() {
    let x = cycled(&[-2.0, f32::NAN, 0.0, 3.0, f32::INFINITY]);
    let zero = "#z = Constant <value_float = 0.0> () #o = Constant <value_float = 1.0> ()";
    let clamped = |least, most| map(&x, |x: f32| x.clamp(least, most));
    Trap::new(19)
        .input("float[n] x", &[LONG], &x)
        .expect("#y = Relu (x)", &[LONG], &clamped(0.0, f32::INFINITY))
        .expect(&format!("{zero} #y = Max (#z, x)"), &[LONG], &clamped(0.0, f32::INFINITY))
        .expect(&format!("{zero} #y = Min (x, #z)"), &[LONG], &clamped(f32::NEG_INFINITY, 0.0))
        .expect(&format!("{zero} #y = Clip (x, #z, #o)"), &[LONG], &clamped(0.0, 1.0))
        .expect(&format!("{zero} #y = Mul (x, #z)"), &[LONG], &map(&x, |x| x * 0.0))
        .expect("#y = HardSigmoid <alpha = 1.0, beta = 0.0> (x)", &[LONG], &clamped(0.0, 1.0))
        .expect("#y = LeakyRelu <alpha = 0.5> (x)", &[LONG], &map(&x, |x| if x < 0.0 { x / 2.0 } else { x }))
        .expect("#y = Tanh (x)", &[LONG], &map(&x, f32::tanh))
        .expect("#y = Sigmoid (x)", &[LONG], &map(&x, |x| 1.0 / (1.0 + (-x).exp())))
        .check();
}

#[test]
fn a_fully_masked_row_of_softmax_is_nan() {
    let mut x = numbers(3 * LONG);
    x[LONG - 3..2 * LONG].fill(f32::NEG_INFINITY);
    let weights = x.chunks(LONG).flat_map(softmax).collect_vec();
    let guarded = map(&weights, |x| if x.is_nan() { 0.0 } else { x });
    let guard = "#s = Softmax (x) #n = IsNaN (#s) #z = Constant <value_float = 0.0> ()";
    let v = numbers(LONG * 4);
    Trap::new(19)
        .input("float[3, n] x", &[3, LONG], &x)
        .input("float[n, 4] v", &[LONG, 4], &v)
        .expect("#y = Softmax (x)", &[3, LONG], &weights)
        .expect(&format!("{guard} #y = Where (#n, #z, #s)"), &[3, LONG], &guarded)
        .expect("#s = Softmax (x) #y = MatMul (#s, v)", &[3, 4], &product(&weights, &v, LONG))
        .expect(&format!("{guard} #g = Where (#n, #z, #s) #y = MatMul (#g, v)"), &[3, 4], &product(&guarded, &v, LONG))
        .check();
}

#[test]
fn softmax_flattens_before_opset_13() {
    let x = numbers(24);
    for (opset, attribute, width) in [(11, "", 12), (11, "<axis = 0>", 24), (12, "<axis = -2>", 12), (13, "", 4)] {
        let weights = x.chunks(width).flat_map(softmax).collect_vec();
        let first_greatest = |row: &[f32]| {
            (0..width).map(|at| f32::from(row.iter().position(|&x| x == greatest(row)) == Some(at))).collect_vec()
        };
        Trap::new(opset)
            .input("float[n, 3, 4] x", &[2, 3, 4], &x)
            .expect(&format!("#y = Softmax {attribute} (x)"), &[2, 3, 4], &weights)
            .expect(&format!("#y = LogSoftmax {attribute} (x)"), &[2, 3, 4], &map(&weights, f32::ln))
            .expect(
                &format!("#y = Hardmax {attribute} (x)"),
                &[2, 3, 4],
                &x.chunks(width).flat_map(first_greatest).collect_vec(),
            )
            .check();
    }
}

#[test]
fn norms_survive_a_large_mean() {
    let x = map(&numbers(2 * 64), |x| x + 8192.0);
    let (expected, shape) = (standardised(&x, 64, 1e-5), [1, 2, 64]);
    let ones = "#g = Constant <value_floats = [1.0, 1.0]> () #b = Constant <value_floats = [0.0, 0.0]> ()";
    Trap::new(21)
        .input("float[n, 2, 64] x", &shape, &x)
        .input("float[64] g", &[64], &[1.0f32; 64])
        .expect("#y = LayerNormalization (x, g)", &shape, &expected)
        .expect(&format!("{ones} #y = InstanceNormalization (x, #g, #b)"), &shape, &expected)
        .expect(&format!("{ones} #y = GroupNormalization <num_groups = 2> (x, #g, #b)"), &shape, &expected)
        .check();
}

#[test]
fn the_scale_of_a_spelled_norm_may_widen_it() {
    let norm = "#m = ReduceMean <axes = [-1]> (x) #d = Sub (x, #m) #p = Mul (#d, #d) #v = ReduceMean <axes = [-1]> (#p) \
        #c = Constant <value_float = 0.001> () #e = Add (#v, #c) #s = Sqrt (#e) #n = Div (#d, #s) \
        #t = Mul (#n, g) #y = Add (#t, g)";
    let g = [2.0f32, 3.0];
    let x = numbers(3);
    let wider = g.repeat(3);
    Trap::new(13)
        .input("float[n, 1] x", &[3, 1], &x)
        .input("float[2] g", &[2], &g)
        .expect(norm, &[3, 2], &wider)
        .check();
    let taller = iproduct!(g, standardised(&x, 3, 0.001)).map(|(g, x)| x * g + g).collect_vec();
    Trap::new(13)
        .input("float[n] x", &[3], &x)
        .input("float[2, 1] g", &[2, 1], &g)
        .expect(norm, &[2, 3], &taller)
        .check();
}

#[test]
fn products_read_transposed_factors_as_they_are_permuted() {
    let (a, b) = (numbers(27), numbers(3 * 5));
    let mut trap = Trap::new(19).input("float[n, 3, 3] a", &[3, 3, 3], &a).input("float[3, 5] b", &[3, 5], &b);
    for order in (0..3).permutations(3) {
        let [p, q, r] = [0, 1, 2].map(|axis| [9, 3, 1][order[axis]]);
        let permuted = iproduct!(0..3, 0..3, 0..3).map(|(i, j, k)| a[i * p + j * q + k * r]).collect_vec();
        let nodes = format!("#t = Transpose <perm = {order:?}> (a) #y = MatMul (#t, b)");
        trap.expect(&nodes, &[3, 3, 5], &product(&permuted, &b, 3));
    }
    trap.check();
}

#[test]
fn any_value_may_be_an_output() {
    let (x, w) = (numbers(6), numbers(3 * LONG));
    let m = product(&x, &w, 3);
    Trap::new(19)
        .input("float[n, 3] x", &[2, 3], &x)
        .input("float[3, 37] w", &[3, LONG], &w)
        .output("x", "", &[2, 3], &x)
        .output("m", "m = MatMul (x, w)", &[2, LONG], &m)
        .output("r", "r = Relu (m)", &[2, LONG], &map(&m, |x| x.max(0.0)))
        .expect("#y = Neg (r)", &[2, LONG], &map(&m, |x| -x.max(0.0)))
        .expect("#y = MatMul (x, w)", &[2, LONG], &m)
        .expect("#y = Identity (x)", &[2, 3], &x)
        .expect("#y = Flatten <axis = 0> (m)", &[1, 2 * LONG], &m)
        .expect("#y = Constant <value_floats = [1.0, 2.0]> ()", &[2], &[1.0f32, 2.0])
        .check();
}

#[test]
fn branches_read_outer_values_that_passes_remove() {
    let x = numbers(4);
    let choice = |name: &str, then: &str, otherwise: &str| {
        format!(
            "{name} = If (c) <then_branch = a () => ({name}p) {{ {name}p = {then} }}, else_branch = b () => ({name}q) {{ {name}q = {otherwise} }}>"
        )
    };
    for (condition, expected) in [(1u8, map(&x, |x| -x)), (0, map(&x, f32::abs))] {
        let mut trap = Trap::new(19).input("float[n] x", &[4], &x).input("uint8[1] flag", &[1], &[condition]);
        trap.output("x", "c = Cast <to = 9> (flag)", &[4], &x);
        for copy in ["#t = Cast <to = 1> (x)", "#t = Dropout (x)", "#u = Neg (x) #t = Neg (#u)"] {
            trap.expect(&format!("{copy} {}", choice("#y", "Neg (#t)", "Abs (#t)")), &[4], &expected);
            let inner = choice("#i", "Neg (#t)", "Identity (#t)");
            let nested = format!(
                "#y = If (c) <then_branch = a () => (#i) {{ {inner} }}, else_branch = b () => (#q) {{ #q = Abs (#t) }}>"
            );
            trap.expect(&format!("{copy} {nested}"), &[4], &expected);
        }
        trap.check();
    }
}

#[test]
fn an_initializer_that_is_an_input_is_only_a_default() {
    let (x, w) = (numbers(2), [3.0f32, 4.0, 5.0, 6.0]);
    Trap::new(19)
        .input("float[n, 2] x", &[1, 2], &x)
        .input("float[2, 2] w = {1, 0, 0, 1}", &[2, 2], &w)
        .input("int64[2] s = {1, 4}", &[2], &[4i64, 1])
        .expect("#y = Add (w, w)", &[2, 2], &map(&w, |w| w + w))
        .expect("#y = MatMul (x, w)", &[1, 2], &product(&x, &w, 2))
        .expect("#y = Reshape (w, s)", &[4, 1], &w)
        .check();
}

#[test]
fn a_named_dim_may_be_the_one_that_broadcasts() {
    for (n, m) in [(1, 4), (4, 1), (4, 4), (1, 0)] {
        let (a, b, rows) = (numbers(n * 3), map(&numbers(m * 3), |x| x * x), if n == 1 { m } else { n });
        let sums = (0..rows * 3).map(|at| a[at % a.len()] + b[at % b.len()]).collect_vec();
        Trap::new(19)
            .input("float[n, 3] a", &[n, 3], &a)
            .input("float[m, 3] b", &[m, 3], &b)
            .expect("#y = Add (a, b)", &[rows, 3], &sums)
            .expect("#s = Shape (b) #e = Expand (a, #s) #y = Sum (b, #e)", &[rows, 3], &sums)
            .expect("#t = Add (a, b) #y = Shape (#t)", &[2], &[rows as i64, 3])
            .check();
    }
}

#[test]
fn dynamic_quantisation_holds_extreme_codes() {
    const DEPTH: usize = 67;
    // Pairs of the largest codes overflow the instructions that add in 16 bits.
    let w = (0..DEPTH * 3).map(|at| [127i8, -128, (at % 19) as i8][at % 3]).collect_vec();
    let nodes = "#q, #s, #z = DynamicQuantizeLinear (x) #p = MatMulInteger (#q, w, #z, zero) \
        #f = Cast <to = 1> (#p) #y = Mul (#f, #s)";
    for (least, zero) in [(0.0f32, 0i8), (-55.0, 3), (-255.0, -128)] {
        // The range is 255 wide, so each whole number in it has a code.
        let x = (0..2 * DEPTH).map(|at| least + if at < DEPTH { 255.0 } else { (at - DEPTH) as f32 }).collect_vec();
        Trap::new(19)
            .input("float[n, 67] x", &[2, DEPTH], &x)
            .input("int8[67, 3] w", &[DEPTH, 3], &w)
            .input("int8[1] zero", &[1], &[zero])
            .expect(nodes, &[2, 3], &product(&x, &map(&w, |w| f32::from(w) - f32::from(zero)), DEPTH))
            .check();
    }
}
