//! Every node test keeps its meaning on the way from binary to text and back, in both dialects.

use std::path::Path;

use kiln::formats::export;
use kiln::formats::proto::tensor_shape_proto::dimension;
use kiln::formats::proto::{GraphProto, type_proto};
use kiln::grammar::{onnx_std, print_in_full};
use kiln::graph::Model;

use crate::nodes::case_folders;

#[test]
#[ignore = "`make test` generates the cases and runs this"]
fn node_tests_survive_text() {
    let failures = Vec::from_iter(
        case_folders("")
            .iter()
            .filter_map(|folder| round_trips(folder).err().map(|how| format!("{}: {how}\n", folder.display()))),
    );
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures.concat());
}

fn round_trips(folder: &Path) -> Result<(), Box<dyn std::error::Error>> {
    let model = kiln::load(folder.join("model.onnx"))?;
    for (dialect, text) in [("official", print_in_full(&model)), ("onnx-std", onnx_std::print_in_full(&model)?)] {
        if meaning(&kiln::parse(&text)?) != meaning(&model) {
            return Err(format!("it changes in the {dialect} syntax").into());
        }
    }
    Ok(())
}

/// The model's message, without what text may spell otherwise. It is compared as text, in which NaN equals itself.
fn meaning(model: &Model) -> String {
    let mut proto = export(model).unwrap();
    proto.graph.iter_mut().for_each(|main| main.for_each_graph(normalise));
    format!("{proto:?}")
}

fn normalise(graph: &mut GraphProto) {
    graph.name.clear();
    for node in &mut graph.node {
        node.doc_string.clear();
        while node.input.pop_if(|operand| operand.is_empty()).is_some() {}
        node.attribute.iter_mut().flat_map(|attribute| &mut attribute.t).for_each(|tensor| tensor.name.clear());
    }
    // onnx-std writes an unknown size as a symbol of its own: `s0`, `s1`...
    let is_invented = |size: &mut dimension::Value| matches!(size, dimension::Value::DimParam(name) if name.strip_prefix('s').is_some_and(|n| n.parse::<u32>().is_ok()));
    for info in graph.input.iter_mut().chain(&mut graph.output) {
        if let Some(type_proto::Value::TensorType(tensor)) = info.r#type.as_mut().and_then(|ty| ty.value.as_mut()) {
            tensor
                .shape
                .iter_mut()
                .flat_map(|shape| &mut shape.dim)
                .for_each(|size| _ = size.value.take_if(is_invented));
        }
    }
}
