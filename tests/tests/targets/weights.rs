//! Weights in a file beside the library.

use std::fs;

use kiln::runtime::{Library, Status};
use kiln::tensor::{DType, Tensor};
use kiln::{Bindings, Session, Storage, Values};
use kiln_tests::Setup;
use kiln_tests::models::HEADER;

use crate::{MIXED, Sample, parse};

const IN_FILE: Setup = Setup { weights: Storage::File, ..Setup::X86_64 };

#[test]
fn the_file_is_found_beside_any_kind_of_library() {
    for setup in [
        Setup { cpu: "x86-64-v2,x86-64-v3", ..IN_FILE },
        Setup { library: "libmodel.a", ..IN_FILE },
        Setup { library: "model.o", compiler: "cc -static", ..IN_FILE },
        Setup { weights: Storage::File, ..Setup::NEON },
    ] {
        let consumer = setup.build(MIXED.model.clone());
        assert!(fs::metadata(consumer.path("model.weights")).unwrap().len() > consumer.descriptor.weight_bytes);
        MIXED.assert_right(&consumer);
    }
}

#[test]
fn defaults_and_constant_outputs_come_from_the_file() {
    let model = parse(
        "m (float[2] x, float[2] step) => (y, k) <float[2] step = {3, 4}, int64[2] k = {5, 6}> { y = Add (x, step) }",
    );
    let consumer = IN_FILE.compile(model);
    let outputs = Session::open(consumer.path("libmodel.so"), 1).unwrap().run(&one("x", Tensor::vector(&[1f32, 2.0])));
    let expected = [Tensor::vector(&[4f32, 6.0]).into(), Tensor::vector(&[5i64, 6]).into()];
    assert!(outputs.unwrap().into_values().eq(expected));
}

#[test]
fn any_other_file_is_refused() {
    let layer = |operator| {
        Sample::new(&format!("m (float[n, 8] x, float[8] w) => (y) {{ v = {operator} (w) y = Add (x, v) }}"), 1)
    };
    let [consumer, other] = ["Neg", "Abs"].map(|operator| IN_FILE.compile(layer(operator).model));
    let (library, path) = (Library::open(consumer.path("libmodel.so")).unwrap(), consumer.path("model.weights"));
    let [right, foreign] = [&consumer, &other].map(|it| fs::read(it.path("model.weights")).unwrap());
    assert_eq!(right.len(), foreign.len());
    let mut newer = right.clone();
    newer[8] += 1;
    let refusal = || library.context(1).err().map(|error| error.to_string());
    for bytes in [foreign, newer, right[..right.len() - 1].to_vec(), [&right[..], &[0]].concat(), Vec::new()] {
        fs::write(&path, bytes).unwrap();
        assert_eq!(refusal().as_deref(), Some(Status::WeightsMismatch.meaning()));
    }
    fs::remove_file(&path).unwrap();
    assert_eq!(refusal().as_deref(), Some(Status::WeightsMissing.meaning()));
    fs::write(&path, right).unwrap();
    assert_eq!(refusal(), None);
}

#[test]
fn the_file_may_lie_elsewhere() {
    let consumer = IN_FILE
        .compile(parse("m (float x) => (y) <float k = {3}, float[2] v = {1, 2}> { s = Mul (x, k) y = Add (s, v) }"));
    fs::rename(consumer.path("model.weights"), consumer.path("moved")).unwrap();
    consumer.link(include_str!("moved_weights.c"));
    consumer.execute("./run.exe").unwrap();
}

#[test]
fn code_is_small() {
    let policy =
        "m (float[1, 48] x, float[48, 256] w1, float[256, 128] w2, float[128, 64] w3, float[64, 12] w4) => (y) {
        a = MatMul (x, w1) b = Elu (a) c = MatMul (b, w2) d = Elu (c) e = MatMul (d, w3) f = Elu (e) y = MatMul (f, w4)
    }";
    let consumer = Setup { cpu: "x86-64-v4", ..IN_FILE }.compile(parse(policy));
    let size = fs::metadata(consumer.path("libmodel.so")).unwrap().len();
    assert!(size < 50_000, "{size} bytes");
}

#[test]
#[ignore = "writes 2.4 GB"]
fn weights_past_2_gb_go_into_a_file() {
    const ROWS: usize = 600_000;
    let mut bytes = vec![0; ROWS * 4000];
    for row in [0, ROWS / 2, ROWS - 1] {
        bytes[row * 4000..][..4].copy_from_slice(&(row as f32).to_le_bytes());
    }
    let text = format!(
        "{HEADER}m (int64[n] at, float[{ROWS}, 1000] table) => (y) <float[2] after = {{0.25, 0.5}}> {{
            rows = Gather (table, at) most = ReduceMax <keepdims = 0> (rows) y = Add (most, after)
        }}"
    );
    let constants = [("table".into(), Tensor::from_bytes(DType::F32, vec![ROWS, 1000], bytes).unwrap())].into();
    let model = Bindings { constants, ..Bindings::default() }.apply(&kiln::parse(&text).unwrap()).unwrap();

    let embedded = kiln::Options { weights: Storage::Embedded, ..kiln::Options::default() };
    let refusal = kiln::compile(model.clone(), &embedded).unwrap().session(1).err().unwrap();
    assert!(refusal.to_string().contains("can go into a file"), "{refusal}");

    let consumer = Setup::X86_64.build(model);
    for row in [ROWS / 2, ROWS - 1] {
        let expected = one("y", Tensor::vector(&[row as f32 + 0.25, row as f32 + 0.5]));
        consumer.assert_gives(&one("at", Tensor::vector(&[0, row as i64])), &expected, 0.0);
    }
}

fn one(name: &str, tensor: Tensor) -> Values {
    Values::from([(name.into(), tensor.into())])
}
