//! NNVM's operators, on numbers that are small enough to follow.

use kiln::tensor::Tensor;
use kiln::tvm::{Graph, Params, TvmError, import};
use kiln::{Backend, Error, Options, Values, distance};
use serde_json::{Value, json};

fn tensor(shape: &[usize], elements: &[f32]) -> Tensor {
    Tensor::new(shape, elements)
}

/// 1, 2, 3...
fn counting(shape: &[usize]) -> Tensor {
    tensor(shape, &Vec::from_iter((1..=shape.iter().product()).map(|number: usize| number as f32)))
}

fn vector(elements: &[f32]) -> Tensor {
    Tensor::vector(elements)
}

/// Runs a node written as `operator name=value...`. Its first operand is an input, and the rest are params.
fn run(node: &str, operands: &[&Tensor]) -> Result<Tensor, Error> {
    let mut words = node.split(' ');
    let (operator, count) = (words.next(), operands.len());
    let attributes = Value::from_iter(words.map(|word| word.split_once('=').unwrap()));
    let mut nodes = Vec::from_iter((0..count).map(|n| json!({"op": "null", "name": n.to_string(), "inputs": []})));
    let inputs = Vec::from_iter((0..count).map(|node| [node, 0]));
    nodes.push(json!({"op": operator, "name": "y", "attrs": attributes, "inputs": inputs}));
    let graph = json!({"nodes": nodes, "arg_nodes": Vec::from_iter(0..count), "heads": [[count, 0]]});

    let params = Params::from_iter((1..count).map(|n| (n.to_string(), operands[n].clone())));
    let model = import(&Graph::parse(graph.to_string().as_bytes())?, &params)?;
    let inputs = Values::from([("0".into(), operands[0].clone().into())]);
    let options = Options { backend: Backend::Interp, ..Options::default() };
    let outputs = kiln::compile(kiln::specialise(&model, &inputs)?, &options)?.session(1)?.run(&inputs)?;
    Ok(outputs["y"].as_tensor().unwrap().clone())
}

#[track_caller]
fn check(node: &str, operands: &[&Tensor], shape: &[usize], expected: &[f32]) {
    let found = run(node, operands).unwrap_or_else(|error| panic!("{node}: {error}"));
    assert!(distance(&found.clone().into(), &tensor(shape, expected).into()) < 1e-6, "{node} gives {found:?}");
}

#[test]
fn elementwise_operators() {
    let (x, signed) = (&vector(&[1., 4.]), &vector(&[-2., 3.]));
    for (node, operands, expected) in [
        ("relu", &[signed][..], [0., 3.]),
        ("leaky_relu", &[signed], [-0.5, 3.]),
        ("clip a_min=-1 a_max=2.5", &[signed], [-1., 2.5]),
        ("dropout rate=0.3", &[x], [1., 4.]),
        ("sqrt", &[x], [1., 2.]),
        ("elemwise_sub", &[x, signed], [3., 1.]),
        ("broadcast_div", &[x, &vector(&[2.])], [0.5, 2.]),
        ("__sub_scalar__ scalar=3", &[x], [-2., 1.]),
        ("__rsub_scalar__ scalar=3", &[x], [2., -1.]),
        ("__rdiv_scalar__ scalar=2.0", &[x], [2., 0.5]),
        ("__pow_scalar__ scalar=2", &[x], [1., 16.]),
        ("__rpow_scalar__ scalar=2", &[x], [2., 16.]),
    ] {
        check(node, operands, &[2], &expected);
    }
}

#[test]
fn operators_along_an_axis() {
    let (x, slope) = (&tensor(&[1, 2, 2], &[-1., -2., -3., 4.]), &vector(&[2., 10.]));
    check("prelu", &[x, slope], &[1, 2, 2], &[-2., -4., -30., 4.]);
    check("prelu axis=2", &[x, slope], &[1, 2, 2], &[-2., -20., -6., 4.]);
    check("softmax", &[&tensor(&[2, 1], &[5., 5.])], &[2, 1], &[1., 1.]);
    check("softmax axis=0", &[&tensor(&[2, 1], &[5., 5.])], &[2, 1], &[0.5, 0.5]);

    let operands = &[x, slope, &vector(&[100., 200.]), &vector(&[1., 2.]), &vector(&[3., 0.])];
    check("batch_norm epsilon=1 momentum=0.9", operands, &[1, 2, 2], &[98., 97., 150., 220.]);
    check("batch_norm epsilon=1 scale=False", operands, &[1, 2, 2], &[99., 98.5, 195., 202.]);
    check("batch_norm epsilon=1 center=0 axis=-1", operands, &[1, 2, 2], &[-2., -40., -4., 20.]);
}

#[test]
fn layers_with_weights() {
    let (x, bias) = (&counting(&[1, 1, 3, 3]), &vector(&[100.]));
    let (filter, conv) = (&tensor(&[1, 1, 2, 2], &[1., 0., 0., 2.]), "conv2d channels=1 kernel_size=[2L,2L]");
    check(conv, &[x, filter, bias], &[1, 1, 2, 2], &[111., 114., 120., 123.]);
    check(&format!("{conv} use_bias=False dilation=(2,2)"), &[x, filter], &[1, 1, 1, 1], &[19.]);
    check(&format!("{conv} use_bias=0 strides=2 padding=(1,0)"), &[x, filter], &[1, 1, 2, 1], &[4., 20.]);
    let last = "conv2d channels=2 kernel_size=1 use_bias=0 layout=NHWC kernel_layout=HWIO";
    let square = &counting(&[1, 1, 2, 2]);
    check(last, &[square, square], &[1, 1, 2, 2], &[7., 10., 15., 22.]);
    let transposed = "conv2d_transpose channels=1 kernel_size=(1,2) strides=(1,2) output_padding=(0,1)";
    let row = &counting(&[1, 1, 1, 2]);
    check(transposed, &[row, row, bias], &[1, 1, 1, 5], &[101., 102., 102., 104., 100.]);
    check("dense units=1", &[&counting(&[2, 2]), &counting(&[1, 2]), bias], &[2, 1], &[105., 111.]);
}

#[test]
fn pools_and_upsampling() {
    let (x, window) = (&counting(&[1, 1, 3, 3]), "pool_size=(2,2) strides=(2,2)");
    check(&format!("max_pool2d {window}"), &[x], &[1, 1, 1, 1], &[5.]);
    check(&format!("max_pool2d {window} ceil_mode=True"), &[x], &[1, 1, 2, 2], &[5., 6., 8., 9.]);
    check(&format!("max_pool2d {window} padding=(1,0,0,1)"), &[x], &[1, 1, 2, 2], &[2., 3., 8., 9.]);
    check(&format!("avg_pool2d {window} ceil_mode=1"), &[x], &[1, 1, 2, 2], &[3., 4.5, 7.5, 9.]);
    let whole = format!("avg_pool2d {window} ceil_mode=1 count_include_pad=1");
    check(&whole, &[x], &[1, 1, 2, 2], &[3., 2.25, 3.75, 2.25]);
    check("global_avg_pool2d", &[x], &[1, 1, 1, 1], &[5.]);
    check("global_max_pool2d layout=NHWC", &[x], &[1, 1, 1, 3], &[7., 8., 9.]);
    let row = &counting(&[1, 1, 1, 2]);
    check("upsampling scale=2", &[row], &[1, 1, 2, 4], &[1., 1., 2., 2.].repeat(2));
    check("upsampling scale=2 method=BILINEAR", &[row], &[1, 1, 2, 4], &[1., 1.5, 2., 2.].repeat(2));
}

#[test]
fn shapes_are_rearranged() {
    let x = &counting(&[2, 1, 6]);
    for (node, shape) in [
        ("flatten", &[2, 6][..]),
        ("squeeze", &[2, 6]),
        ("squeeze axis=1", &[2, 6]),
        ("reshape shape=(0,-1,2)", &[2, 3, 2]),
        ("reshape shape=(-3,0)", &[2, 6]),
        ("reshape shape=(-4,1,2,-2)", &[1, 2, 1, 6]),
        ("reshape shape=(-1,1,-4,-1,2)", &[2, 1, 3, 2]),
    ] {
        check(node, &[x], shape, &x.elements().unwrap());
    }
    let square = &counting(&[2, 2]);
    check("squeeze", &[&counting(&[1, 1])], &[1], &[1.]);
    check("transpose", &[square], &[2, 2], &[1., 3., 2., 4.]);
    check("transpose axes=(0,-1)", &[square], &[2, 2], &[1., 2., 3., 4.]);
    check("concatenate", &[square, &counting(&[2, 1])], &[2, 3], &[1., 2., 1., 3., 4., 2.]);
    check("pad pad_width=((0,0),(1,0)) pad_value=9", &[square], &[2, 3], &[9., 1., 2., 9., 3., 4.]);
}

#[test]
fn reductions() {
    let x = &[&counting(&[2, 2, 2])];
    check("sum", x, &[1], &[36.]);
    check("mean axis=(0,2) keepdims=True", x, &[1, 2, 1], &[3.5, 5.5]);
    check("max axis=1 exclude=True", x, &[2], &[6., 8.]);
    check("min axis=-1 exclude=True", x, &[2], &[1., 2.]);
    check("sum axis=(0,-1) exclude=True", x, &[2, 2], &[4., 6., 12., 14.]);
    check("sum axis=(0,1,2) exclude=True", x, &[2, 2, 2], &x[0].elements().unwrap());
}

#[test]
fn faults_name_the_node() {
    let error = |node: &str| match run(node, &[&counting(&[1, 1, 2, 2])]) {
        Err(Error::Tvm(error)) if error.to_string().starts_with("node 1 \"y\"") => error,
        other => panic!("{node} gives {other:?}"),
    };
    assert!(matches!(error("max_pool2d"), TvmError::MissingAttribute { name: "pool_size", .. }));
    assert!(matches!(error("max_pool2d pool_size=(2,x)"), TvmError::BadAttribute { name: "pool_size", .. }));
    assert!(matches!(error("global_max_pool2d layout=NCHW8c"), TvmError::BadAttribute { name: "layout", .. }));
    assert!(matches!(error("reshape shape=(-4,2)"), TvmError::BadAttribute { name: "shape", .. }));
    assert!(matches!(error("softmax temperature=2"), TvmError::UnsupportedAttribute { .. }));
    assert!(matches!(error("elemwise_add"), TvmError::Inconsistent { .. }));
}
