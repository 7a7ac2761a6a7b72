//! Operators that select, sort, resample or draw, and classical models, against results worked out by hand.
//!
//! The data are the defaults of inputs, so nothing is folded away.

mod ml;
mod random;
mod ranking;
mod resample;
mod select;
mod signal;

use kiln::graph::Model;
use kiln::tensor::Datum;
use kiln::{Options, Values};

#[track_caller]
fn model(graph: &str) -> Model {
    kiln::parse(&format!(r#"<ir_version: 10, opset_import: ["" : 29, "ai.onnx.ml" : 3]> {graph}"#)).unwrap()
}

#[track_caller]
fn run(graph: &str, options: &Options) -> kiln::Result<Vec<Vec<f64>>> {
    let elements = |datum: Datum| match datum {
        Datum::Tensor(tensor) => kiln::numbers(&tensor).unwrap(),
        _ => panic!("an output is not a tensor"),
    };
    Ok(kiln::compile(model(graph), options)?.session(2)?.run(&Values::new())?.into_values().map(elements).collect())
}

/// The elements of each output, in native code.
#[track_caller]
fn outputs(graph: &str) -> Vec<Vec<f64>> {
    run(graph, &Options::default()).unwrap()
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    let close = |(a, b): (&f64, &f64)| a == b || (a - b).abs() <= tolerance || a.is_nan() && b.is_nan();
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(close), "{found:?} is not {expected:?}");
}

/// Asserts the outputs in native code, and in the interpreter, which checks every access to memory.
#[track_caller]
fn assert_gives(graph: &str, expected: &[&[f64]]) {
    for options in [Options::reference(), Options::default()] {
        let found = run(graph, &options).unwrap();
        assert_eq!(found.len(), expected.len());
        for (found, expected) in found.iter().zip(expected) {
            assert_close(found, expected, 1e-5);
        }
    }
}

#[track_caller]
fn assert_fails(graph: &str, message: &str) {
    for options in [Options::reference(), Options::default()] {
        let error = run(graph, &options).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
