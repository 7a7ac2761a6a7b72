//! `kiln info`

use std::cmp::Reverse;
use std::path::PathBuf;

use clap::Args;
use itertools::{Itertools, chain};
use kiln::Signature;
use kiln::graph::expand::{ExpandError, expand};
use kiln::graph::{Attribute, Expr, Graph, Model, Node, Op, Placeholder, Type};
use kiln::passes::{dce, varying};
use kiln::runtime::{Descriptor, Library, StateInfo};
use kiln::tensor::{Dim, TensorType, Var, repr};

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

/// The most names of omitted weights in a row.
const NAMES_SHOWN: usize = 8;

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
    let heading = [row("library", &library.name), row("target", &library.target)];
    chain!(heading, signature_rows(&signature), library.state.iter().map(state_row), facts, device_rows(library))
        .collect()
}

fn state_row(StateInfo { input, output, dtype, shape, growing_axis }: &StateInfo) -> Row {
    let [input, output] = [input, output].map(|name| name.escape_debug());
    let growth = growing_axis.map(|axis| format!(", growing in place along axis {axis}")).unwrap_or_default();
    row("state", format!("{input}: {dtype}[{}] from {output}{growth}", shape.iter().format(", ")))
}

/// The device of a library, and each launch that does not run on it.
fn device_rows(Descriptor { device, kernels, .. }: &Descriptor) -> Vec<Row> {
    let Some(device) = device else { return Vec::new() };
    let (offloaded, native): (Vec<_>, Vec<_>) = kernels.iter().partition(|kernel| kernel.on_device);
    let share = row("device", format!("{device}, for {} of {} launches", offloaded.len(), kernels.len()));
    let native = native.iter().map(|kernel| row("native code", kernel.nodes.join(", ").escape_debug()));
    chain!([share], native).collect()
}

fn model_rows(model: &Model) -> Vec<Row> {
    let opset =
        |(domain, version): (&String, _)| format!("{} {version}", if domain.is_empty() { "ai.onnx" } else { domain });
    let versions = chain!([format!("IR {}", model.ir_version)], model.opsets.iter().map(opset)).join(", ");
    let heading = [row("model", model.graph.name.escape_debug()), row("versions", versions)];
    let nodes = model.graphs().flat_map(Graph::nodes).map(|(_, node)| node).collect_vec();
    let core = expand(model).map(|graph| dce(&graph));
    let work = match &core {
        Ok(core) => vec![
            row("arithmetic", quantity(&product_flops(core), "FLOP") + " in products and convolutions"),
            row("largest value", quantity(&largest_value(core), "B")),
        ],
        Err(error) if let Some(refusal) = kiln::tvm::refusal(error) => vec![row("does not compile", refusal)],
        Err(ExpandError::Unsupported(missing)) => missing.iter().map(|operator| row("unsupported", operator)).collect(),
        Err(_) if let names @ [_, ..] = &model.omitted().iter().map(|origin| &origin.name).collect_vec()[..] => {
            vec![row("data omitted", repr(names).abridged(NAMES_SHOWN))]
        }
        Err(error) => vec![row("does not compile", error)],
    };
    let signature = signature(model, core.as_ref().ok());
    chain!(heading, signature_rows(&signature), operator_rows(&nodes), [parameters_row(&nodes)], work).collect()
}

/// The declared signature, but with the exact types of the `core` graph's outputs if those are all plain tensors.
fn signature(model: &Model, core: Option<&Graph>) -> Signature {
    let mut signature = Signature::from(model);
    if let Some(core) = core.filter(|core| core.bundles.is_empty()) {
        for ((_, ty), port) in signature.outputs.iter_mut().zip(&core.outputs) {
            *ty = core[port.value].ty.clone();
        }
    }
    signature
}

fn operator_rows(nodes: &[&Node]) -> Vec<Row> {
    const PER_ROW: usize = 6;
    let operators = nodes.iter().filter(|node| !matches!(node.op, Op::Input { .. } | Op::Constant(_) | Op::Capture(_)));
    let counts = operators.map(|node| node.op.name()).counts();
    let counts = counts.into_iter().sorted_by_key(|&(name, count)| (Reverse(count), name));
    let items = counts.map(|(name, count)| format!("{count} {}", name.escape_debug())).collect_vec();
    let labels = chain!(["operators"], std::iter::repeat(""));
    labels.zip(items.chunks(PER_ROW)).map(|(label, items)| row(label, items.join(", "))).collect()
}

fn parameters_row(nodes: &[&Node]) -> Row {
    let mut types: Vec<TensorType> = Vec::new();
    for node in nodes {
        match &node.op {
            Op::Constant(tensor) | Op::Input { default: Some(tensor) } => types.push(tensor.ty()),
            Op::Onnx(op) => types.extend(op.attributes.values().filter_map(|value| match value {
                Attribute::Tensor(tensor) => Some(tensor.ty()),
                Attribute::Omitted(Placeholder::Tensor(ty)) => Some(ty.clone()),
                _ => None,
            })),
            _ => {}
        }
    }
    let total = |size: fn(&TensorType) -> Dim| types.iter().map(|ty| size(ty).estimate() as f64).sum();
    let (count, bytes) = (total(|ty| ty.shape.count()), total(TensorType::bytes));
    row("parameters", format!("{} in {}", amount(count, ""), amount(bytes, "B")))
}

fn quantity(size: &Dim, unit: &str) -> String {
    size.as_i64().map_or_else(|| format!("{size} {unit}"), |size| amount(size as f64, unit))
}

/// A multiplication and an addition for each term of each sum of products, outside subgraphs.
fn product_flops(graph: &Graph) -> Dim {
    let terms = |part: &Expr| part.as_sum_of_products().map_or(Dim::ZERO, |(vars, _)| Var::count(vars));
    let formulas =
        graph.nodes().flat_map(|(_, node)| if let Op::Kernel(kernel) = &node.op { kernel.stages() } else { &[] });
    formulas.map(|formula| formula.body().parts().iter().map(terms).sum::<Dim>() * formula.shape().count() * 2).sum()
}

/// The bytes of the largest result that depends on the inputs.
fn largest_value(graph: &Graph) -> Dim {
    let varies = varying(graph);
    let results = graph.nodes().filter(|(id, _)| varies[id.index()]).flat_map(|(id, _)| graph.results(id));
    results.filter_map(|value| Some(graph[value].ty.as_tensor()?.bytes())).max_by_key(Dim::estimate).unwrap_or_default()
}
