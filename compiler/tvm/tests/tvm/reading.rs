//! Graph JSON, params and arrays.

use kiln_tensor::{DType, Tensor};
use kiln_tvm::ndarray::{Array1, Array2, ArrayD, Ix2, array};
use kiln_tvm::{Graph, Params, Result, from_ndarray, params, to_ndarray};
use serde_json::{Value, json};

use crate::{assert_error, matrix, parse, sum};

fn with(pointer: &str, value: Value) -> Result<Graph> {
    let mut graph = sum();
    *graph.pointer_mut(pointer).unwrap() = value;
    parse(&graph)
}

fn without(pointer: &str, key: &str) -> Result<Graph> {
    let mut graph = sum();
    graph.pointer_mut(pointer).unwrap().as_object_mut().unwrap().remove(key).unwrap();
    parse(&graph)
}

#[test]
fn other_spellings_of_a_graph_read_alike() {
    let text = sum().to_string();
    let utf16: Vec<u8> = format!("\u{feff}{text}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let older = text.replace(r#""attrs":{"f"#, r#""control_deps":[],"attr":{"f"#).replace(",0,0]", ",0]");
    for bytes in [format!("\u{feff}{text}").into_bytes(), utf16, older.into_bytes()] {
        assert!(Graph::is_json(&bytes));
        assert_eq!(format!("{:?}", Graph::parse(&bytes).unwrap()), format!("{:?}", parse(&sum()).unwrap()));
    }
}

#[test]
fn each_fault_in_a_graph_has_its_error_and_place() {
    assert_error!(Graph::parse(b"{\n\"nodes\": [,]}"), Json, "line 2 column 11");
    assert_error!(Graph::parse(b"{\n\"caf\xE9\": 1}"), Encoding, "line 2 is not UTF-8");
    for field in ["nodes", "arg_nodes", "heads", "node_row_ptr", "attrs"] {
        assert_error!(without("", field), MissingField, &format!("the graph is missing the field {field:?}"));
    }
    assert_error!(without("/nodes/1", "inputs"), MissingField, "node 1 \"w\" is missing the field \"inputs\"");
    assert_error!(
        without("/attrs", "storage_id"),
        MissingAttribute,
        "the graph is missing the attribute \"storage_id\""
    );
    assert_error!(without("/nodes/2/attrs", "func_name"), MissingAttribute, "node 2 \"step\"");
    assert_error!(with("/nodes/2/attrs/func_name", Value::Null), MissingAttribute, "\"func_name\"");
    assert_error!(with("/nodes/2/attrs/num_inputs", json!("two")), BadAttribute, "must be an integer, not \"two\"");
    assert_error!(with("/attrs/shape/1/1", json!([-1])), BadAttribute, "node 1 \"w\": the attribute \"shape\"");
    for dltype in ["float", "float24", "int8x0", "int8x", "real32", ""] {
        assert_error!(with("/attrs/dltype/1/1", json!(dltype)), InvalidDltype, "node 1 \"w\"");
    }
}

#[test]
fn parts_of_a_graph_must_agree() {
    for (pointer, value, text) in [
        ("/nodes/2/inputs/0", json!([2, 0, 0]), "node 2 \"step\": the input [2, 0, 0]"),
        ("/nodes/2/inputs/0", json!([0, 1, 0]), "the input [0, 1, 0]"),
        ("/nodes/2/attrs/num_outputs", json!("2"), "num_outputs is 2, but it has 1"),
        ("/nodes/1/name", json!("x"), "the same name"),
        ("/nodes/1/name", json!("x".repeat(1025)), "node 1: its name has over 1024 bytes"),
        ("/heads/0", json!([3, 0]), "the head [3, 0]"),
        ("/arg_nodes/0", json!(2), "arg_nodes lists 2"),
        ("/node_row_ptr", json!([0, 2, 1, 3]), "node_row_ptr"),
        ("/node_row_ptr/3", json!(u64::MAX), "cannot have"),
        ("/attrs/shape/1", json!([]), "a list of 3 items"),
        ("/attrs/shape/1/0", json!([u32::MAX, u32::MAX, 9]), "more than 2^47"),
    ] {
        assert_error!(with(pointer, value), Inconsistent, text);
    }
}

/// A params file with `w = int16[2] {1, -2}`, field by field.
fn params_file() -> Vec<u8> {
    let words = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let (header, record) = (words(&[0xF7E58D4F05049CB7, 0, 1, 1]), words(&[1, 0xDD5E40F096B4A13F, 0, 1]));
    [&header[..], b"w", &record, &[1, 0, 0, 0, 0, 16, 1, 0], &words(&[2, 4]), &[1, 0, 0xFE, 0xFF]].concat()
}

#[test]
fn params_are_read_and_written() {
    let mut params = Params::from([("w".into(), Tensor::vector(&[1i16, -2]))]);
    assert_eq!(params::from_bytes(params_file()).unwrap(), params);
    assert_eq!(params::to_bytes(&params).unwrap(), params_file());

    let tensor = |dtype| Tensor::from_bytes(dtype, vec![2], vec![1, 0]).unwrap();
    let others =
        [("größe", Tensor::scalar(0.5)), ("empty", Tensor::new::<u8>(&[3, 0], &[])), ("", tensor(DType::Bool))];
    params.extend(others.map(|(name, tensor)| (name.into(), tensor)));
    assert_eq!(params::from_bytes(params::to_bytes(&params).unwrap()).unwrap(), params);
    assert_error!(params::to_bytes(&Params::from([("q".into(), tensor(DType::I4))])), InvalidDltype, "param \"q\"");
}

#[test]
fn each_fault_in_params_has_its_error_and_place() {
    let file = params_file();
    for length in 0..file.len() {
        assert_error!(params::from_bytes(file[..length].to_vec()), TruncatedParams, "at byte");
    }
    let with = |offset: usize, byte: u8| params::from_bytes([&file[..offset], &[byte], &file[offset + 1..]].concat());
    assert_error!(with(0, 0), BadParams, "at byte 0: the magic number");
    assert_error!(with(31, 0xFF), TruncatedParams, "name 0 at byte 32");
    assert_error!(with(33, 2), BadParams, "at byte 33: there are 1 names, but 2 tensors");
    assert_error!(with(41, 0), BadParams, "at byte 41: the magic number of param \"w\"");
    assert_error!(with(69, 9), InvalidDltype, "param \"w\"");
    assert_error!(with(73, 3), BadParams, "needs 6 bytes, but there are 4");
    assert_error!(with(80, 0xFF), BadParams, "more than 2^47");
    assert_error!(params::from_bytes([&file[..], &[0]].concat()), BadParams, "1 trailing bytes");
    assert_error!(params::from_bytes(0x112u64.to_le_bytes().to_vec()), BadParams, "MXNet");
}

#[test]
fn tensors_convert_to_and_from_arrays() {
    let (tensor, array) = (matrix([1, 2, 3, 4, 5, 6]), array![[1f32, 2., 3.], [4., 5., 6.]]);
    assert_eq!(to_ndarray::<f32, Ix2>(&tensor).unwrap(), array);
    assert_eq!(from_ndarray(&array), tensor);
    let transposed: ArrayD<f32> = to_ndarray(&from_ndarray(&array.t())).unwrap();
    assert_eq!(transposed, array.t().into_dyn());

    let (integers, vector): (Result<Array2<i32>>, Result<Array1<f32>>) = (to_ndarray(&tensor), to_ndarray(&tensor));
    assert_error!(integers, ElementType, "a tensor of float cannot become an array of int32");
    assert_error!(vector, Shape, "[2, 3] cannot become an array of rank 1");
}
