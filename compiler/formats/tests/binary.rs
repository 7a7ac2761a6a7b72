//! Binary ONNX: what loading makes of messages, and what saving makes of graphs.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use kiln_formats::proto::tensor_shape_proto::dimension;
use kiln_formats::proto::*;
use kiln_formats::{decode_tensor, encode_tensor, export, from_bytes, import, load, load_datum, save, save_datum};
use kiln_graph::{Graph, Model, Node, OnnxOp, Op, Port, Type, Value, ValueInfo};
use kiln_tensor::{DType, Datum, Tensor};
use prost::Message;

fn node(op_type: &str, inputs: &[&str], outputs: &[&str]) -> NodeProto {
    let names = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
    NodeProto { op_type: op_type.into(), input: names(inputs), output: names(outputs), ..Default::default() }
}

fn graph(inputs: &[&str], node: Vec<NodeProto>, outputs: &[&str]) -> GraphProto {
    let infos =
        |names: &[&str]| names.iter().map(|&name| ValueInfoProto { name: name.into(), ..Default::default() }).collect();
    GraphProto { name: "g".into(), input: infos(inputs), output: infos(outputs), node, ..Default::default() }
}

fn holding(body: GraphProto, output: &str) -> NodeProto {
    let body =
        AttributeProto { name: "body".into(), g: Some(body.into()), ..AttributeProto::of_kind(AttributeType::Graph) };
    NodeProto { attribute: vec![body], ..node("Holder", &[], &[output]) }
}

fn model(graph: GraphProto) -> ModelProto {
    ModelProto { ir_version: 10, graph: Some(graph), ..Default::default() }
}

fn with_weight(weight: TensorProto) -> ModelProto {
    model(GraphProto { initializer: vec![TensorProto { name: "w".into(), ..weight }], ..graph(&[], vec![], &["w"]) })
}

fn weight(model: &Model) -> &Tensor {
    model.graph.constant(model.graph.outputs[0].value).unwrap()
}

fn refusal(proto: ModelProto) -> String {
    import(proto, None).unwrap_err().to_string()
}

fn typed(dtype: DType, dims: &[i64]) -> TensorProto {
    TensorProto { data_type: dtype.code(), dims: dims.into(), ..Default::default() }
}

#[test]
fn what_the_graph_does_not_use_is_saved_again() {
    let note = || vec![StringStringEntryProto::new("k", "v")];
    let tensor =
        |name: &str| TensorProto { name: name.into(), doc_string: b"t".into(), ..encode_tensor(&Tensor::scalar(1f32)) };
    let value = AttributeProto { t: Some(tensor("named").into()), ..AttributeProto::of_kind(AttributeType::Tensor) };
    let mut main = graph(&["x", "handle"], vec![node("Mystery", &["x", "", "w"], &["", "y"])], &["y", "y"]);
    main.node[0].attribute = vec![AttributeProto { name: "value".into(), doc_string: b"\xff".into(), ..value }];
    (main.node[0].doc_string, main.node[0].metadata_props, main.node[0].domain) = (b"n".into(), note(), "acme".into());
    main.input[0].r#type = Some(TypeProto { denotation: "IMAGE".into(), ..tensor("").ty() });
    main.input[1].r#type = Some(type_proto::Value::OpaqueType(Default::default()).into());
    (main.initializer, main.doc_string, main.metadata_props) = (vec![tensor("x"), tensor("w")], b"g".into(), note());
    let reference = AttributeProto { ref_attr_name: "a".into(), ..AttributeProto::of_kind(AttributeType::Int) };
    let function = FunctionProto {
        name: "Mystery".into(),
        domain: Some("acme".into()),
        doc_string: b"f".into(),
        attribute: vec!["a".into()],
        output: vec!["o".into()],
        node: vec![NodeProto { attribute: vec![reference], ..node("Inner", &[], &["o"]) }],
        ..Default::default()
    };
    let proto =
        ModelProto { producer_name: "p".into(), metadata_props: note(), functions: vec![function], ..model(main) };
    let bytes = proto.encode_to_vec();
    assert_eq!(kiln_formats::to_bytes(&from_bytes(bytes.clone(), None).unwrap()).unwrap(), bytes);
}

#[test]
fn nodes_are_sorted_stably_and_without_recursion() {
    let nodes = vec![node("A", &["x"], &["a"]), holding(graph(&[], vec![], &["c"]), "b"), node("C", &["x"], &["c"])];
    let sorted = import(model(graph(&["x"], nodes, &["b"])), None).unwrap().graph;
    assert_eq!(sorted.nodes().map(|(_, node)| node.op.name()).collect::<Vec<_>>(), ["Input", "A", "C", "Holder"]);

    let chain = (0..50_000).rev().map(|n| node("Neg", &[&n.to_string()], &[&(n + 1).to_string()])).collect();
    assert_eq!(import(model(graph(&["0"], chain, &["50000"])), None).unwrap().graph.len(), 50_001);
}

#[test]
fn broken_wiring_names_the_node() {
    let wired = |nodes| refusal(model(graph(&["x"], nodes, &["y"])));
    assert_eq!(wired(vec![node("Neg", &["z"], &["y"])]), r#"node "y" (Neg): nothing defines the value "z""#);
    assert_eq!(
        wired(vec![node("Neg", &["z"], &["x"]), node("Abs", &["x"], &["z"])]),
        r#"node "z" (Abs): it depends on its own result through the value "x""#
    );
    assert_eq!(wired(vec![node("One", &[], &["x"])]), r#"node "x" (One): the value "x" is defined twice"#);
    assert_eq!(wired(vec![]), r#"output "y": nothing defines the value "y""#);
}

#[test]
fn captures_pass_through_every_level_and_inner_names_shadow() {
    let inner = graph(&["x"], vec![node("Add", &["x", "w"], &["sum"])], &["sum"]);
    let middle = graph(&[], vec![holding(inner, "m")], &["m"]);
    let model = import(model(graph(&["x", "w"], vec![holding(middle, "y")], &["y"])), None).unwrap();
    let captured = |graph: &Graph| -> Vec<String> {
        graph.nodes().flat_map(|(_, node)| &node.captures).map(|&value| graph[value].name.to_string()).collect()
    };
    assert_eq!(model.graphs().map(captured).collect::<Vec<_>>(), [vec!["w"], vec!["w"], vec![]]);
    let mut operands = Vec::new();
    export(&model).unwrap().graph.unwrap().for_each_graph(|graph| operands.extend(graph.node[0].input.clone()));
    assert_eq!(operands, ["x_1", "w"]);
}

#[test]
fn anonymous_dims_are_distinct_and_stay_anonymous() {
    let param = |name: &str| Some(dimension::Value::DimParam(name.into()));
    let ty = |sizes: [_; 5]| {
        let tensor = type_proto::Tensor { elem_type: 1, shape: Some(sizes.into_iter().collect()) };
        Some(TypeProto::from(type_proto::Value::TensorType(tensor)))
    };
    let mut main = graph(&["x"], vec![], &[]);
    main.input[0].r#type = ty([None, param("?"), param(""), Some(dimension::Value::DimValue(-1)), param("n + 1")]);
    let model = import(model(main), None).unwrap();
    let input = model.graph.inputs().next().unwrap();
    assert_eq!(model.graph[input].ty.to_string(), "float['?0', '?1', '?2', '?3', 'n + 1']");
    assert_eq!(export(&model).unwrap().graph.unwrap().input[0].r#type, ty([None, None, None, None, param("n + 1")]));
}

#[test]
fn export_makes_names_unique_and_keeps_those_of_outputs() {
    let mut graph = Graph::default();
    let x = graph.add(Node::new(Op::Input { default: None }, []), [ValueInfo::new("x", Type::Unknown)])[0];
    let mut neg = |operand: Value, name: &str| {
        let op = Op::Onnx(OnnxOp { op_type: "Neg".into(), ..Default::default() }.into());
        graph.add(Node::new(op, [operand]), [ValueInfo::new(name, Type::Unknown)])[0]
    };
    let last = ["x", "x_1", "", "y", "t"].into_iter().fold(x, &mut neg);
    let port = |(name, value)| Port { value, info: ValueInfo::new(name, Type::Unknown) };
    graph.outputs = [("y", last), ("again", last), ("through", x)].map(port).into();
    let nodes = export(&Model { graph, ..Model::default() }).unwrap().graph.unwrap().node;
    let lines: Vec<_> = nodes.iter().map(|n| format!("{} = {}({})", n.output[0], n.op_type, n.input[0])).collect();
    let negations = ["x_2 = Neg(x)", "x_1 = Neg(x_2)", "v1 = Neg(x_1)", "y_1 = Neg(v1)", "y = Neg(y_1)"];
    assert_eq!(lines, [&negations[..], &["again = Identity(y)", "through = Identity(x)"]].concat());
}

#[test]
fn narrow_elements_are_unpacked_and_packed_again() {
    let cases: [(DType, &[u8], &[u8]); 4] = [
        (DType::I4, &[0x8f, 0x07], &[0xff, 0xf8, 7]),
        (DType::U4, &[0x8f, 0x07], &[15, 8, 7]),
        (DType::I2, &[0b1110_0100, 0b10], &[0, 1, 0xfe, 0xff, 0xfe]),
        (DType::F6E2M3, &[0b1000_0001, 0b0011_0000, 0b1111_1100, 5], &[1, 2, 3, 63, 5]),
    ];
    for (dtype, packed, elements) in cases {
        let empty = typed(dtype, &[elements.len() as i64]);
        let raw = TensorProto { raw_data: packed.to_vec().into(), ..empty.clone() };
        let listed = if dtype.bits() == 6 { elements } else { packed };
        let tensor = decode_tensor(&raw).unwrap();
        assert_eq!(tensor.bytes(), elements);
        assert_eq!(encode_tensor(&tensor), raw);
        let int32_data = listed.iter().map(|&byte| byte.into()).collect();
        assert_eq!(decode_tensor(&TensorProto { int32_data, ..empty }).unwrap(), tensor);
    }
}

#[test]
fn malformed_tensors_are_refused() {
    let refused = |tensor| refusal(with_weight(tensor));
    assert_eq!(refused(typed(DType::F32, &[2])), r#"initializer "w": the shape [2] needs 2 elements, but there are 0"#);
    assert!(refused(typed(DType::F32, &[-1])).ends_with("has a negative size"));
    assert!(refused(typed(DType::F32, &[1 << 40, 1 << 40])).ends_with("more than 2^47 elements"));
    assert!(
        refused(TensorProto { int32_data: vec![300], ..typed(DType::U8, &[]) }).ends_with("300 does not fit in uint8")
    );
    assert!(
        refused(TensorProto { data_type: 99, ..Default::default() }).ends_with("99 is not the code of an element type")
    );
}

#[test]
fn an_initializer_must_fit_the_input_that_it_stands_in_for() {
    let mut proto = with_weight(encode_tensor(&Tensor::vector(&[1u8])));
    let input = ValueInfoProto { name: "w".into(), r#type: Some(typed(DType::F64, &[9]).ty()), ..Default::default() };
    proto.graph.as_mut().unwrap().input.push(input);
    let error = from_bytes(proto.encode_to_vec(), None).unwrap_err().to_string();
    assert!(["\"w\"", "double[9]", "uint8[1]"].iter().all(|part| error.contains(part)), "{error}");
}

#[test]
fn a_function_that_repeats_an_output_does_not_multiply_its_declaration() {
    let value_info =
        vec![ValueInfoProto { name: "x".into(), r#type: Some(typed(DType::F32, &[]).ty()), ..Default::default() }];
    let function =
        FunctionProto { input: vec!["x".into()], output: vec!["x".into(); 9], value_info, ..Default::default() };
    let model = import(ModelProto { functions: vec![function], ..model(graph(&[], vec![], &[])) }, None).unwrap();
    assert_eq!(model.functions[0].body.outputs.iter().filter(|port| port.info.ty != Type::Unknown).count(), 1);
}

#[test]
fn sparse_initializers_become_dense_within_a_limit() {
    let sparse = |dims: &[i64], indices: Tensor| {
        let values = Some(TensorProto { name: "w".into(), ..encode_tensor(&Tensor::vector(&[5i32, 6])) });
        let sparse = SparseTensorProto { values, indices: Some(encode_tensor(&indices)), dims: dims.into() };
        model(GraphProto { sparse_initializer: vec![sparse], ..graph(&[], vec![], &["w"]) })
    };
    for indices in [Tensor::vector(&[1i64, 2]), Tensor::new(&[2, 2], &[0i64, 1, 1, 0])] {
        assert_eq!(*weight(&import(sparse(&[2, 2], indices), None).unwrap()), Tensor::new(&[2, 2], &[0, 5, 6, 0]));
    }
    assert!(refusal(sparse(&[2, 2], Tensor::vector(&[1i64, 4]))).contains("do not fit its shape"));
    assert!(refusal(sparse(&[1 << 40], Tensor::vector(&[1i64, 2]))).contains("once they are dense"));
}

/// Writes a model whose weight is bytes 1 and 2 of `location`, and loads it.
fn load_external(path: &Path, location: &str) -> Result<Tensor, String> {
    let mut tensor = typed(DType::U8, &[2]);
    tensor.set_data_location(tensor_proto::DataLocation::External);
    tensor.external_data =
        vec![StringStringEntryProto::new("location", location), StringStringEntryProto::new("offset", 1)];
    fs::write(path, with_weight(tensor).encode_to_vec()).unwrap();
    load(path).map(|model| weight(&model).clone()).map_err(|error| error.to_string())
}

#[test]
fn external_data_stays_in_the_folder() {
    let root = tempfile::tempdir().unwrap();
    let (folder, outside) = (root.path().join("model"), root.path().join("outside"));
    fs::create_dir_all(folder.join("sub")).unwrap();
    let lfs = b"version https://git-lfs.github.com/spec/v1\n";
    for (name, content) in [("../outside", &[1, 2, 3][..]), ("sub/w", &[1, 2, 3]), ("short", &[1]), ("lfs", lfs)] {
        fs::write(folder.join(name), content).unwrap();
    }
    symlink(&outside, folder.join("link")).and(symlink("..", folder.join("up"))).unwrap();
    let read = |location| load_external(&folder.join("m.onnx"), location);
    assert_eq!(read("./sub/w"), Ok(Tensor::vector(&[2u8, 3])));
    let locations = kiln_formats::data_locations(fs::read(folder.join("m.onnx")).unwrap().into());
    assert_eq!(Vec::from_iter(locations.unwrap()), ["./sub/w"]);
    for location in ["../outside", outside.to_str().unwrap(), "link", "up/outside", "sub/../../outside"] {
        assert!(read(location).unwrap_err().ends_with("is outside the model's folder"));
    }
    assert!(read("absent").unwrap_err().ends_with("absent is missing"));
    assert!(read("short").unwrap_err().ends_with("is truncated: it has 1 bytes, but needs at least 3"));
    assert!(read("lfs").unwrap_err().contains("lfs is a Git LFS pointer"));
}

#[test]
fn tensors_share_external_data_within_a_limit() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("w"), [1; 8]).unwrap();
    let sharing = |number: usize| TensorProto {
        name: number.to_string(),
        data_location: tensor_proto::DataLocation::External.into(),
        external_data: vec![StringStringEntryProto::new("location", "./".repeat(number) + "w")],
        ..typed(DType::Bool, &[8])
    };
    let read = |count| {
        let initializer = (0..count).map(sharing).collect();
        import(model(GraphProto { initializer, ..Default::default() }), Some(folder.path()))
    };
    assert_eq!(read(64).unwrap().graph.len(), 64);
    assert!(read(65).unwrap_err().to_string().ends_with("more than 64 times the bytes of their data files"));
}

#[test]
fn a_model_in_the_hugging_face_cache_loads() {
    let root = tempfile::tempdir().unwrap();
    let (blobs, folder) = (root.path().join("blobs"), root.path().join("snapshots/abc/onnx"));
    fs::create_dir_all(&blobs).and(fs::create_dir_all(&folder)).unwrap();
    fs::write(blobs.join("2"), [1, 2, 3]).unwrap();
    symlink("../../../blobs/1", folder.join("model.onnx")).and(symlink("../../../blobs/2", folder.join("w"))).unwrap();
    assert_eq!(load_external(&folder.join("model.onnx"), "w"), Ok(Tensor::vector(&[2u8, 3])));

    fs::write(root.path().join("token"), [1, 2, 3]).and(symlink("../token", blobs.join("3"))).unwrap();
    symlink("../../../blobs/3", folder.join("onward")).unwrap();
    assert!(load_external(&folder.join("model.onnx"), "onward").unwrap_err().ends_with("outside the model's folder"));
}

#[test]
fn a_blob_that_repositories_share_loads() {
    let cache = tempfile::tempdir().unwrap();
    let [shared, own, folder] = ["blobs/ab", "m/blobs", "m/snapshots/abc"].map(|path| cache.path().join(path));
    [&shared, &own, &folder].into_iter().try_for_each(fs::create_dir_all).unwrap();
    fs::write(shared.join("abcd"), [1, 2, 3]).unwrap();
    symlink("../../blobs/ab/abcd", own.join("1")).and(symlink("../../blobs/1", folder.join("w"))).unwrap();
    let read = || load_external(&folder.join("model.onnx"), "w");
    assert!(read().unwrap_err().ends_with("outside the model's folder"));
    fs::write(shared.with_file_name(".huggingface-shared-blobs"), "1\n").unwrap();
    assert_eq!(read(), Ok(Tensor::vector(&[2u8, 3])));
}

#[test]
fn damaged_files_are_named_as_such() {
    let whole = with_weight(encode_tensor(&Tensor::vector(&[0u8; 500]))).encode_to_vec();
    let error = |bytes: &[u8]| from_bytes(bytes.to_vec(), None).unwrap_err().to_string();
    let truncated = format!("the file is truncated: it has 100 bytes, but its contents need at least {}", whole.len());
    assert_eq!(error(&whole[..100]), truncated);
    assert_eq!(error(b""), "the file is empty");
    assert!(error(b"<!DOCTYPE html>").starts_with("this is not an ONNX model"));
    assert!((0..whole.len()).all(|length| from_bytes(whole[..length].to_vec(), None).is_err()));
}

#[test]
fn weights_are_not_copied_and_their_file_can_be_saved_over() {
    let tensor = Tensor::vector(&[7u8; 9000]);
    let bytes = bytes::Bytes::from(with_weight(encode_tensor(&tensor)).encode_to_vec());
    let model = from_bytes(bytes.clone(), None).unwrap();
    assert!(bytes.as_ptr_range().contains(&weight(&model).bytes().as_ptr()));

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.onnx");
    save(&model, &path).unwrap();
    let mapped = load(&path).unwrap();
    save(&Model { graph: Graph::default(), ..Model::default() }, &path).unwrap();
    assert_eq!(*weight(&mapped), tensor);
}

#[test]
fn writing_through_a_link_keeps_the_link() {
    let folder = tempfile::tempdir().unwrap();
    let (target, link) = (folder.path().join("target"), folder.path().join("link"));
    fs::write(&target, "old").and(symlink(&target, &link)).unwrap();
    kiln_formats::write_file(&link, ["new"]).unwrap();
    assert!(link.is_symlink());
    assert_eq!(fs::read(target).unwrap(), b"new");
}

#[test]
fn values_survive_pb_files() {
    let (tensor, item) =
        (Datum::from(Tensor::from_strings(vec![2], &["a", ""]).unwrap()), Type::Unranked(DType::String));
    let (list, lists) = (Datum::Sequence(vec![tensor.clone(); 2]), Type::Sequence(item.clone().into()));
    let cases = [
        (tensor, item.clone()),
        (list.clone(), lists.clone()),
        (Datum::Sequence(Vec::new()), lists.clone()),
        (Datum::Optional(Some(list.into())), Type::Optional(lists.into())),
        (Datum::Optional(None), Type::Optional(item.into())),
    ];
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("input_0.pb");
    for (datum, ty) in cases {
        save_datum(&path, "x", &datum, &ty).unwrap();
        assert_eq!(load_datum(&path, &ty).unwrap(), datum);
    }
}
