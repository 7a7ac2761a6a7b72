//! The time that kiln takes: to read and write models, in each pass, and to compile.

use criterion::{BatchSize, BenchmarkId, Criterion, Throughput};
use kiln::passes::Pipeline;
use kiln::testing::parse_with_weights;
use kiln::{Options, formats};
use kiln_tests::models::{chain, residual_network, transformer};

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    parsing(&mut criterion);
    passes(&mut criterion);
    compiling(&mut criterion);
    criterion.final_summary();
}

/// At two sizes, so that growth shows as a change of throughput.
fn parsing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("parsing");
    for nodes in [1_000, 10_000] {
        let text = chain(nodes);
        let model = kiln::parse(&text).unwrap();
        let bytes = formats::to_bytes(&model).unwrap();
        group.throughput(Throughput::Elements(nodes as u64));
        group.bench_function(BenchmarkId::new("text", nodes), |b| b.iter(|| kiln::parse(&text).unwrap()));
        group.bench_function(BenchmarkId::new("print", nodes), |b| b.iter(|| kiln::print(&model)));
        group.bench_function(BenchmarkId::new("binary", nodes), |b| {
            b.iter(|| formats::from_bytes(bytes.clone(), None).unwrap())
        });
    }
}

/// Each pass of the standard pipeline, on what the passes before it leave.
fn passes(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("passes");
    let mut model = parse_with_weights(&transformer(24, 32)).unwrap();
    for (position, pass) in Pipeline::standard().passes().enumerate() {
        group.bench_function(format!("{position:02}-{}", pass.name()), |b| {
            b.iter_batched_ref(|| model.clone(), |model| pass.run(model).unwrap(), BatchSize::SmallInput)
        });
        pass.run(&mut model).unwrap();
    }
}

fn compiling(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("compiling");
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [("residual", residual_network(4, 64, 28)), ("transformer", transformer(4, 256))] {
        let model = parse_with_weights(&text).unwrap();
        let program = || kiln::compile(model.clone(), &Options::default()).unwrap();
        group.bench_function(BenchmarkId::new("loops", name), |b| b.iter(program));
        group.bench_function(BenchmarkId::new("library", name), |b| {
            b.iter(|| program().write(folder.path().join("libmodel.so")).unwrap())
        });
    }
}
