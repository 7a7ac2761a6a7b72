//! Host programs, run in the interpreter, which checks every access.

mod control;
mod errors;
mod memory;
mod recurrent;
mod sequences;

use kiln_graph::expand::expand;
use kiln_runtime::{Context, RuntimeError, Status};
use kiln_schedule::{Precision, Program, Target, program};
use kiln_tensor::{DType, Datum, Tensor};

/// A graph in ONNX's text syntax, as core operators.
fn core_graph(graph: &str) -> kiln_graph::Graph {
    let text = format!("<ir_version: 10, opset_import: [\"\": 21]> {graph}");
    let graph = expand(&kiln_grammar::parse(&text, None).unwrap()).unwrap();
    kiln_graph::verify(&graph).unwrap();
    graph
}

fn compile(graph: &str) -> Program {
    program(&core_graph(graph), &Target::reference(), "model", Precision::default()).unwrap()
}

fn context(graph: &str) -> Context {
    compile(graph).interpret().unwrap()
}

fn floats(shape: &[usize], elements: &[f32]) -> Datum {
    Tensor::new(shape, elements).into()
}

fn vector(elements: &[f32]) -> Datum {
    Tensor::vector(elements).into()
}

fn integer(value: i64) -> Datum {
    Tensor::scalar(value).into()
}

fn boolean(value: bool) -> Datum {
    Tensor::from_bytes(DType::Bool, Vec::new(), vec![u8::from(value)]).unwrap().into()
}

/// The status and message of a run that must fail.
fn failure(context: &mut Context, inputs: &[Datum]) -> (Status, String) {
    match context.run(inputs) {
        Err(RuntimeError::Failed { status, message }) => (status, message),
        other => panic!("expected an error code, not {other:?}"),
    }
}
