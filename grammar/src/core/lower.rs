//! Core operators to the ONNX nodes that spell them.

use itertools::Itertools;
use kiln_graph::{Attribute, Graph, Model, Node, OnnxOp, Op, Rewriter, ValueInfo};
use kiln_tensor::{Dim, Symbol};

use super::{BRANCHES, DOMAIN, Expressions, LOOPS, STAGES, map_sizes};

/// The model with only ONNX operators, unless it is at the ONNX level already.
pub(crate) fn lower(model: &Model) -> Option<Model> {
    let ops = || model.graphs().flat_map(Graph::nodes).map(|(_, node)| &node.op);
    let is_leaf = |op: &Op| matches!(op, Op::Input { .. } | Op::Capture(_) | Op::Constant(_));
    let has_only_facts = !model.graph.facts.is_empty() && ops().all(is_leaf);
    let is_core =
        has_only_facts || !model.graph.bundles.is_empty() || ops().any(|op| !is_leaf(op) && !matches!(op, Op::Onnx(_)));
    is_core.then(|| {
        let mut model = model.clone();
        model.graph = lower_graph(&model.graph);
        model.functions.iter_mut().for_each(|function| function.body = lower_graph(&function.body));
        model
    })
}

fn lower_graph(graph: &Graph) -> Graph {
    let mut rewriter = Rewriter::new(graph);
    for (name, bundle) in &graph.bundles {
        let flags = [("sequence", bundle.sequence), ("optional", bundle.optional)].into_iter().filter(|&(_, set)| set);
        let attributes = std::iter::once(("name", text(name))).chain(flags.map(|(flag, _)| (flag, Attribute::Int(1))));
        rewriter.new.add(Node::new(spelled("Bundle", attributes), []), []);
    }
    for fact in &graph.facts {
        rewriter.new.add(Node::new(spelled("Fact", [("holds", text(fact)), ("message", text(&fact.message))]), []), []);
    }
    for (id, node) in graph.nodes() {
        let mut node = rewriter.translate(node.clone());
        node.op.subgraphs_mut().into_iter().for_each(|subgraph| *subgraph = lower_graph(subgraph));
        node.op = lower_op(node.op);
        let results = rewriter.new.add(node, graph.results(id).map(|value| lower_info(&graph[value])));
        rewriter.forward(id, results);
    }
    let mut lowered = rewriter.finish();
    lowered.outputs.iter_mut().for_each(|port| port.info = lower_info(&port.info));
    lowered
}

fn lower_op(op: Op) -> Op {
    let graph = |graph| Attribute::Graph(Box::new(graph));
    let sizes = |symbols: &[Symbol]| (!symbols.is_empty()).then(|| ("sizes", texts(symbols)));
    match op {
        Op::Input { .. } | Op::Capture(_) | Op::Constant(_) | Op::Onnx(_) => op,
        Op::Kernel(kernel) => match (kernel.stages(), kernel.rows()) {
            ([formula], 0) => spelled("Kernel", [("formula", text(formula))]),
            (stages, rows) => spelled("Kernel", [("rows", Attribute::Int(rows as i64)), (STAGES, texts(stages))]),
        },
        Op::Routine(routine) => {
            let amounts = [("scratch", &routine.scratch), ("work", &routine.work)];
            let amounts = amounts.into_iter().filter(|(_, dim)| **dim != 0).map(|(name, dim)| (name, text(dim)));
            let dims = [("dims", texts(&routine.dims))];
            spelled("Routine", dims.into_iter().chain(amounts).chain([(LOOPS, text(&routine.function))]))
        }
        Op::Size(symbol) => spelled("Size", [("symbol", text(symbol))]),
        Op::If(op) => {
            let branches = BRANCHES.into_iter().zip(op.branches.map(graph));
            spelled("If", sizes(&op.sizes).into_iter().chain(branches))
        }
        Op::Loop(op) => {
            let counting = [("trips", text(&op.trips)), ("iteration", text(&op.iteration))];
            let conditional = op.conditional.then_some(("conditional", Attribute::Int(1)));
            spelled("Loop", itertools::chain!(counting, conditional, sizes(&op.sizes), [("body", graph(op.body))]))
        }
    }
}

fn lower_info(info: &ValueInfo) -> ValueInfo {
    let stand_in = |size: &Dim| size.as_i64().map_or_else(|| Dim::symbol(&Expressions::stand_in(size)), Dim::from);
    ValueInfo { ty: map_sizes(&info.ty, &stand_in), ..info.clone() }
}

fn spelled(op_type: &str, attributes: impl IntoIterator<Item = (&'static str, Attribute)>) -> Op {
    let attributes = attributes.into_iter().map(|(name, value)| (name.into(), value)).collect();
    Op::Onnx(OnnxOp { domain: DOMAIN.into(), op_type: op_type.into(), attributes, ..OnnxOp::default() }.into())
}

fn text(value: impl ToString) -> Attribute {
    Attribute::String(value.to_string().into())
}

fn texts(values: &[impl ToString]) -> Attribute {
    Attribute::Strings(values.iter().map(|value| value.to_string().into()).collect_vec())
}
