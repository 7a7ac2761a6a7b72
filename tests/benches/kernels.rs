//! The time that compiled kernels take on one thread. The throughput counts floating-point operations.

use criterion::{Criterion, Throughput};
use kiln::testing::parse_with_weights;
use kiln::{Bindings, Options};
use kiln_tests::models::HEADER;

/// Each case's name, inputs and nodes.
const CASES: [(&str, &str, &str); 8] = [
    ("product", "float[128, 768] x, float[768, 768] w", "y = MatMul (x, w)"),
    ("product-of-one-row", "float[1, 768] x, float[768, 768] w", "y = MatMul (x, w)"),
    ("convolution-3x3", "float[1, 64, 56, 56] x, float[64, 64, 3, 3] w", "y = Conv <pads = [1, 1, 1, 1]> (x, w)"),
    ("convolution-1x1", "float[1, 256, 28, 28] x, float[128, 256, 1, 1] w", "y = Conv (x, w)"),
    ("depthwise", "float[1, 96, 28, 28] x, float[96, 1, 5, 5] w", "y = Conv <group = 96, pads = [2, 2, 2, 2]> (x, w)"),
    ("softmax", "float[12, 128, 128] x", "y = Softmax (x)"),
    ("layer-norm", "float[128, 768] x, float[768] w", "y = LayerNormalization (x, w)"),
    ("gelu", "float[128, 1536] x", "y = Gelu (x)"),
];

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("kernels");
    for (name, inputs, nodes) in CASES {
        let model = parse_with_weights(&format!("{HEADER}m ({inputs}) => (y) {{ {nodes} }}")).unwrap();
        let program = kiln::compile(model, &Options::default()).unwrap();
        let flops: i64 = program.descriptor().kernels.iter().map(|kernel| kernel.flops.estimate).sum();
        let mut session = program.session(1).unwrap();
        let inputs = session.signature().sample(&Bindings::default(), 1, 0).unwrap();
        let inputs = session.signature().arrange(&inputs).unwrap();
        let mut call = session.context().prepare(&inputs).unwrap();
        group.throughput(Throughput::Elements(flops as u64));
        group.bench_function(name, |b| b.iter(|| call.run().unwrap()));
    }
    group.finish();
    criterion.final_summary();
}
