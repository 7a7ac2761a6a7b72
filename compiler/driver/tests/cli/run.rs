//! `kiln run`, `kiln bench` and `kiln verify`

use std::fs::{self, File};

use kiln::formats::{load_datum, save_datum};
use kiln::graph::Type;
use kiln::tensor::npy::write_npy;
use kiln::tensor::{Datum, Tensor};

use crate::{Desk, LAYER, SUM, assert_contains, rows};

#[test]
fn models_and_libraries_give_the_same_results() {
    let desk = Desk::with(LAYER);
    desk.set_inputs([("x", rows(&[1.0, 0.0, 2.0, 2.0]))]);
    desk.kiln("compile model.onnxtxt -o liblayer.so");
    desk.kiln("opt model.onnxtxt --passes none -o model.onnx");
    desk.kiln("opt model.onnxtxt -o fused.onnxtxt");
    let interpreted = ["model.onnxtxt --backend interp", "model.onnxtxt --backend interp --cpu x86-64-v3"];
    for source in ["model.onnxtxt", "model.onnx", "fused.onnxtxt", "liblayer.so --threads 2"].iter().chain(&interpreted)
    {
        assert_eq!(desk.result(source), rows(&[0.0, 2.0, 3.0, 12.0]).into(), "from {source}");
    }
}

#[test]
fn without_an_output_there_is_a_summary() {
    let desk = Desk::with(LAYER);
    write_npy(File::create(desk.path("x.npy")).unwrap(), &rows(&[2.0, 2.0])).unwrap();
    assert_eq!(desk.kiln("run model.onnxtxt --input x=x.npy"), "y: float[1, 2] [3.0, 12.0]\n");
}

#[test]
fn folders_hold_values_by_position() {
    let desk = Desk::with(SUM);
    fs::create_dir(desk.path("in")).unwrap();
    for (file, tensor) in [("in/input_0.pb", rows(&[1.0, 2.0, 3.0, 4.0])), ("in/input_1.pb", Tensor::vector(&[0i64]))] {
        save_datum(desk.path(file), "", &tensor.into(), &Type::Unknown).unwrap();
    }
    desk.kiln("run model.onnxtxt --inputs in -o out/");
    let sums = load_datum(desk.path("out/output_0.pb"), &Type::Unknown).unwrap();
    assert_eq!(sums, Tensor::vector(&[4.0f32, 6.0]).into());
}

#[test]
fn data_of_another_type_is_converted_if_that_keeps_its_meaning() {
    let desk = Desk::with("m (float[2] table, int32[1] index) => (y) { y = Gather (table, index) }");
    let table = Tensor::vector(&[0.5f64, 0.1]);
    desk.set_inputs([("table", table.clone()), ("index", Tensor::vector(&[1i64]))]);
    assert_eq!(desk.result("model.onnxtxt"), Tensor::vector(&[0.1f32]).into());
    desk.set_inputs([("table", table.clone()), ("index", Tensor::vector(&[1i64 << 32]))]);
    desk.assert_fails("run model.onnxtxt --inputs in.npz", 1, &["\"index\"", "int32", "4294967296"]);
    desk.set_inputs([("table", table), ("index", Tensor::vector(&[1.0f32]))]);
    desk.assert_fails("run model.onnxtxt --inputs in.npz", 1, &["\"index\"", "int32 elements, not float"]);
}

#[test]
fn an_initializer_is_a_default_until_it_is_frozen() {
    let desk = Desk::with("m (float x, float bias = {10}) => (y) { y = Add (x, bias) }");
    desk.kiln("compile model.onnxtxt -o libopen.so");
    desk.kiln("compile model.onnxtxt -o libfrozen.so --freeze");
    let scalar = |value: f32| Datum::from(Tensor::scalar(value));
    desk.set_inputs([("x", Tensor::scalar(1.0f32))]);
    assert_eq!(["model.onnxtxt", "libopen.so", "libfrozen.so"].map(|it| desk.result(it)), [11.0; 3].map(scalar));
    desk.set_inputs([("x", Tensor::scalar(1.0f32)), ("bias", Tensor::scalar(2.0f32))]);
    assert_eq!(["model.onnxtxt", "libopen.so"].map(|it| desk.result(it)), [3.0; 2].map(scalar));
    desk.assert_fails("run libfrozen.so --inputs in.npz", 1, &["no input \"bias\""]);
}

#[test]
fn bench_reports_times_memory_and_kernels() {
    let desk = Desk::with(LAYER);
    let json = desk.kiln("bench model.onnxtxt --dim n=8 --threads 1 --json --profile");
    let report: serde_json::Value = serde_json::from_str(&json).unwrap();
    for field in ["median_ms", "first_result_ms", "peak_mb"] {
        assert!(report[field].as_f64().unwrap() > 0.0, "{field} in {json}");
    }
    assert!(report["calls"].as_u64().unwrap() >= 9);
    assert_contains(&report["kernels"][0]["nodes"].to_string(), &["MatMul", "Relu"]);
    assert!(report["kernels"][0]["limit_ms"].as_f64().unwrap() > 0.0, "{json}");
}

#[test]
fn a_profile_counts_only_the_rows_that_are_gathered() {
    let desk = Desk::with("m (float[1000, 64] x, int64[4] at) => (y) { y = Gather (x, at) }");
    let json = desk.kiln("bench model.onnxtxt --seconds 0 --json --profile");
    let report: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert!((2048.0..4096.0).contains(&report["kernels"][0]["bytes"].as_f64().unwrap()), "{json}");
    assert_contains(&desk.kiln("bench model.onnxtxt --seconds 0 --profile"), &["of limit"]);
}

#[test]
fn the_measuring_process_does_not_load_llvm() {
    let desk = Desk::with(LAYER);
    let libraries = |program: &str| desk.execute("ldd", program).stdout;
    let has_llvm = |program| String::from_utf8(libraries(program)).unwrap().contains("LLVM");
    assert_eq!([env!("CARGO_BIN_EXE_kiln"), env!("CARGO_BIN_EXE_kiln-bench")].map(has_llvm), [true, false]);
}

#[test]
fn verify_accepts_a_right_compilation() {
    assert!(Desk::with(LAYER).kiln("verify model.onnxtxt --dim n=5").starts_with("ok"));
}

#[test]
fn custom_operators_from_a_file_of_functions() {
    let desk = Desk::with("m (float[2] x) => (y) { y = custom.Double (x) }");
    let function = |body| format!("<domain: \"custom\", opset_import: [\"\" : 21]>\nDouble (x) => (y) {{ {body} }}");
    desk.set_inputs([("x", Tensor::vector(&[1.0f32, 2.0]))]);
    desk.write("right.txt", function("y = Add (x, x)"));
    desk.write("wrong.txt", function("y = Add (x x)"));
    assert!(desk.kiln("run model.onnxtxt --inputs in.npz --define right.txt").contains("[2.0, 4.0]"));
    desk.assert_fails("run model.onnxtxt --inputs in.npz", 1, &["custom.Double", "--define"]);
    desk.assert_fails("run model.onnxtxt --inputs in.npz --define wrong.txt", 1, &["wrong.txt:2:", "y = Add (x x)"]);
}
