//! Reading and running bundles.

mod executor;
mod reading;

use kiln_tensor::Tensor;
use kiln_tvm::{Graph, Result};
use serde_json::{Value, json};

fn input(name: &str) -> Value {
    json!({"op": "null", "name": name, "inputs": []})
}

fn call(function: &str, operands: &[usize]) -> Value {
    let inputs = Vec::from_iter(operands.iter().map(|node| [*node, 0, 0]));
    let count = operands.len().to_string();
    let attrs = json!({"func_name": function, "num_inputs": count, "num_outputs": "1", "flatten_data": "0"});
    json!({"op": "tvm_op", "name": "step", "inputs": inputs, "attrs": attrs})
}

/// A compiled graph of nodes with these storage ids. Each gives a `float[2, 3]`, and the last one's is the output.
fn compiled<const N: usize>(nodes: [(Value, i64); N]) -> Value {
    let (nodes, storage): (Vec<_>, Vec<_>) = nodes.into_iter().unzip();
    json!({
        "arg_nodes": Vec::from_iter((0..N).filter(|&index| nodes[index]["op"] == "null")),
        "nodes": nodes,
        "heads": [[N - 1, 0, 0]],
        "node_row_ptr": Vec::from_iter(0..=N),
        "attrs": {
            "dltype": ["list_str", vec!["float32"; N]],
            "shape": ["list_shape", vec![[2, 3]; N]],
            "storage_id": ["list_int", storage],
        },
    })
}

/// `x + w`
fn sum() -> Value {
    compiled([(input("x"), 0), (input("w"), 1), (call("add", &[0, 1]), 2)])
}

fn parse(json: &Value) -> Result<Graph> {
    Graph::parse(json.to_string().as_bytes())
}

fn matrix(elements: [i16; 6]) -> Tensor {
    Tensor::new(&[2, 3], &elements.map(f32::from))
}

/// Asserts that a result is an error of one kind, whose message has some text.
macro_rules! assert_error {
    ($result:expr, $kind:ident, $text:expr) => {
        let error = $result.err().expect("it must fail");
        assert!(
            matches!(error, kiln_tvm::TvmError::$kind { .. }) && error.to_string().contains($text),
            "{error}\n{error:?}"
        );
    };
}
use assert_error;
