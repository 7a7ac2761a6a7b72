//! Programs outside the checkout that use compiled models, on every platform.
//!
//! Ignored tests need more tools or more time: `make test-targets` runs them.

mod cpus;
mod platforms;
mod real_models;
mod web;
mod weights;

use std::sync::LazyLock;

use kiln::graph::Model;
use kiln::testing::{TOLERANCE, interpret, parse_with_weights};
use kiln::{Bindings, Signature, Values};
use kiln_tests::Consumer;
use kiln_tests::models::HEADER;

fn parse(graph: &str) -> Model {
    parse_with_weights(&format!("{HEADER}{graph}")).unwrap()
}

/// A model with its inputs, and what the interpreter makes of them.
struct Sample {
    model: Model,
    inputs: Values,
    expected: Values,
}

impl Sample {
    /// Named dims have this size.
    fn new(graph: &str, size: usize) -> Sample {
        let model = parse(graph);
        let inputs = Signature::from(&model).sample(&Bindings::default(), size, 0).unwrap();
        Sample { expected: interpret(&model, &inputs).unwrap(), model, inputs }
    }

    /// Gives the target of the code that ran.
    #[track_caller]
    fn assert_right(&self, consumer: &Consumer) -> String {
        consumer.assert_gives(&self.inputs, &self.expected, TOLERANCE)
    }
}

/// A convolution, a product, a row kernel, an integer product and a size that depends on the data, with enough work
/// for two threads.
static MIXED: LazyLock<Sample> = LazyLock::new(|| {
    let graph = "m (float[n, 8, 12, 12] x, uint8[n, 70] q, float[16, 8, 3, 3] wc, float[1600, 37] wf, int8[70, 20] wq)
        => (y, integers, positive) {
        c = Conv (x, wc) r = Relu (c) flat = Flatten (r) f = MatMul (flat, wf) y = LogSoftmax (f)
        integers = MatMulInteger (q, wq)
        zero = Constant <value_float = 0.0> () is_positive = Greater (x, zero) positive = NonZero (is_positive)
    }";
    Sample::new(graph, 5)
});
