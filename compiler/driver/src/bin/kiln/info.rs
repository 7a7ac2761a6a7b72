//! `kiln info`

use std::cmp::Reverse;
use std::path::PathBuf;

use clap::Args;
use itertools::{Itertools, chain};
use kiln::Signature;
use kiln::graph::expand::{expand, infer, unsupported};
use kiln::graph::formula::{Kind, MapOp, ReduceOp};
use kiln::graph::{Attribute, Expr, Graph, Model, Node, Op, Type};
use kiln::passes::dce;
use kiln::runtime::{Descriptor, Library};
use kiln::tensor::{Dim, Tensor};

use crate::arguments::BindingArgs;
use crate::failure::Failure;
use crate::files::is_library;
use crate::table::{amount, table};

/// Describe a model or a compiled library
#[derive(Args)]
#[command(after_help = "\
Examples:
  kiln info minilm.onnx --dim batch_size=1 --dim sequence_length=128
  kiln info libminilm.so")]
pub struct Info {
    /// A model, or a .so file that kiln compiled
    #[arg(value_name = "MODEL|LIB")]
    pub source: PathBuf,
    #[command(flatten)]
    bindings: BindingArgs,
}

type Row = [String; 2];

impl Info {
    pub fn execute(&self) -> Result<String, Failure> {
        let rows = if is_library(&self.source) {
            self.bindings.forbid()?;
            library_rows(Library::open(&self.source)?.descriptor())
        } else {
            model_rows(&self.bindings.load(&self.source)?)
        };
        Ok(table(b"<<", rows))
    }
}

fn row(label: &str, text: impl ToString) -> Row {
    [label.into(), text.to_string()]
}

fn signature_rows(signature: &Signature) -> impl Iterator<Item = Row> {
    let port = |name: &str, ty: &Type| format!("{}: {ty}", name.escape_debug());
    let note = |name: &String| if signature.defaults.contains(name) { ", with a default" } else { "" };
    let inputs = signature.inputs.iter().map(move |(name, ty)| row("input", port(name, ty) + note(name)));
    inputs.chain(signature.outputs.iter().map(move |(name, ty)| row("output", port(name, ty))))
}

fn library_rows(library: &Descriptor) -> Vec<Row> {
    let Descriptor { kernels, .. } = library;
    let signature = Signature::from(library);
    let is_static = kernels.iter().all(|kernel| kernel.flops.text == kernel.flops.estimate.to_string());
    let proviso =
        if is_static { String::new() } else { format!(", if every named dim is {}", Dim::symbol("n").estimate()) };
    let functions = kernels.iter().map(|kernel| &kernel.function).unique().count();
    let flops = kernels.iter().map(|kernel| kernel.flops.estimate as f64).sum();
    let facts = [
        row("kernels", format!("{} launches of {functions} functions", kernels.len())),
        row("arithmetic", amount(flops, "FLOP") + &proviso),
        row("weights", amount(library.weight_bytes as f64, "B")),
        row("arena", amount(library.arena_bytes as f64, "B") + &proviso),
    ];
    chain!([row("library", &library.name), row("target", &library.target)], signature_rows(&signature), facts).collect()
}

fn model_rows(model: &Model) -> Vec<Row> {
    let opset =
        |(domain, version): (&String, _)| format!("{} {version}", if domain.is_empty() { "ai.onnx" } else { domain });
    let versions = chain!([format!("IR {}", model.ir_version)], model.opsets.iter().map(opset)).join(", ");
    let mut rows = vec![row("model", model.graph.name.escape_debug()), row("versions", versions)];

    let missing = unsupported(model);
    let core = expand(model).map(|graph| dce(&graph));
    let typed = core.as_ref().ok().cloned().or_else(|| infer(model).ok()).unwrap_or_else(|| model.graph.clone());
    let mut signature = Signature::from(model);
    if typed.outputs.len() == signature.outputs.len() {
        let declared_tensors = signature.outputs.iter_mut().zip(&typed.outputs);
        for ((_, declared), port) in
            declared_tensors.filter(|((_, ty), _)| !matches!(ty, Type::Sequence(_) | Type::Optional(_)))
        {
            *declared = typed[port.value].ty.as_tensor().map_or_else(|| declared.clone(), |ty| ty.clone().into());
        }
    }
    rows.extend(signature_rows(&signature));

    let nodes = || model.graphs().flat_map(Graph::nodes).map(|(_, node)| node);
    let weights = nodes().flat_map(tensors).collect_vec();
    let total = |size: fn(&Tensor) -> usize| weights.iter().map(|&tensor| size(tensor)).sum::<usize>() as f64;
    let bytes = amount(total(|tensor| tensor.bytes().len()), "B");
    rows.push(row("parameters", format!("{} in {bytes}", amount(total(Tensor::len), ""))));
    match core {
        Ok(core) => rows.extend([
            row("arithmetic", quantity(&product_flops(&core), "FLOP") + " in products and convolutions"),
            row("largest value", quantity(&largest_value(&core), "B")),
        ]),
        Err(error) if missing.is_empty() => rows.push(row("does not compile", error)),
        Err(_) => {}
    }

    let operators = nodes().filter(|node| !matches!(node.op, Op::Input { .. } | Op::Constant(_) | Op::Capture(_)));
    let counts = operators.map(|node| node.op.name()).counts();
    let counts = counts.into_iter().sorted_by_key(|&(name, count)| (Reverse(count), name));
    let lines = counts.map(|(name, count)| format!("{count} {}", name.escape_debug())).chunks(6);
    let labels = chain!(["operators"], std::iter::repeat(""));
    rows.extend(labels.zip(&lines).map(|(label, mut line)| row(label, line.join(", "))));
    rows.extend(missing.iter().map(|operator| row("unsupported", operator)));
    rows
}

fn tensors(node: &Node) -> Vec<&Tensor> {
    match &node.op {
        Op::Constant(tensor) | Op::Input { default: Some(tensor) } => vec![tensor],
        Op::Onnx(op) => op
            .attributes
            .values()
            .filter_map(|value| if let Attribute::Tensor(it) = value { Some(it) } else { None })
            .collect(),
        _ => Vec::new(),
    }
}

fn quantity(size: &Dim, unit: &str) -> String {
    size.as_i64().map_or_else(|| format!("{size} {unit}"), |size| amount(size as f64, unit))
}

/// A multiplication and an addition for each term of each sum of products, outside subgraphs.
fn product_flops(graph: &Graph) -> Dim {
    let terms = |part: &Expr| match part.kind() {
        Kind::Reduce { op: ReduceOp::Sum, vars, body }
            if body.as_map(MapOp::Mul).is_some_and(|args| args[0] != args[1]) =>
        {
            vars.iter().map(|var| &var.extent).product()
        }
        _ => Dim::ZERO,
    };
    let formulas =
        graph.nodes().flat_map(|(_, node)| if let Op::Kernel(kernel) = &node.op { kernel.stages() } else { &[] });
    formulas.map(|formula| formula.body().parts().iter().map(terms).sum::<Dim>() * formula.shape().count() * 2).sum()
}

/// The bytes of the largest result that depends on the inputs.
fn largest_value(graph: &Graph) -> Dim {
    let mut varies = Vec::new();
    for (_, node) in graph.nodes() {
        let reads_input = node.inputs().any(|value| varies[graph.producer(value).index()]);
        varies.push(reads_input || matches!(node.op, Op::Input { .. }));
    }
    let results = graph.nodes().filter(|(id, _)| varies[id.index()]).flat_map(|(id, _)| graph.results(id));
    results.filter_map(|value| Some(graph[value].ty.as_tensor()?.bytes())).max_by_key(Dim::estimate).unwrap_or_default()
}
