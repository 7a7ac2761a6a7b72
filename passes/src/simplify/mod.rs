//! Makes views free, and applies algebraic identities.

mod algebra;

use kiln_graph::{Array, Expr, Formula, Graph, Node, NodeId, Op, Rewriter, Value};
use kiln_tensor::{DType, Dim, Tensor};

/// The most atoms in the index of a view that is still composed with others.
const LARGEST_INDEX: usize = 48;

/// Reads through views and scalar constants, drops operations that change nothing, and bypasses copies.
pub fn simplify(graph: &Graph) -> Graph {
    let is_copy = |formula: &Formula| formula.as_reshape().is_some_and(|source| source.shape() == formula.shape());
    let simpler = |formula: &Formula| formula.map_body(|body| body.rewrite(algebra::simplify));
    let is_simple = |formula: &Formula| !is_copy(formula) && simpler(formula) == *formula;
    rewrite_formulas(graph, is_simple, |rewriter, id, formula| match simpler(&formula) {
        formula if is_copy(&formula) => formula.arrays()[0].value(),
        formula => rewriter.compute(id, formula),
    })
}

/// Replaces each formula by the value that `replace` makes of it, given over the new graph with its views read through.
///
/// One that reads no view stays if it `is_settled`. That is asked over its kernel's slots, which saves translating it.
pub(crate) fn rewrite_formulas(
    graph: &Graph,
    is_settled: impl Fn(&Formula) -> bool,
    mut replace: impl FnMut(&mut Rewriter, NodeId, Formula) -> Value,
) -> Graph {
    let mut rewriter = Rewriter::new(graph);
    for (id, node) in graph.nodes() {
        let node = rewriter.translate(node.clone());
        let reads_view = node.inputs().any(|value| View::of(&rewriter.new, value).is_some());
        let stays = matches!(&node.op, Op::Kernel(kernel) if !reads_view && is_settled(kernel.result()));
        match (!stays).then(|| node.formula()).flatten() {
            Some(formula) => {
                let direct = if reads_view { read_through(&rewriter.new, &formula) } else { formula };
                let value = replace(&mut rewriter, id, direct);
                rewriter.forward(id, [value]);
            }
            None => rewriter.replace(id, node),
        }
    }
    rewriter.finish()
}

/// A formula that computes the elements of the views it reads.
fn read_through(graph: &Graph, formula: &Formula) -> Formula {
    let element = |array: &Array, index: &[Dim]| {
        let element = View::of(graph, array.value())?.at(index)?;
        // A window would repeat an uneven access for each of its taps.
        (!(formula.is_window(index) && element.is_uneven_load())).then_some(element)
    };
    formula.map_body(|body| body.replace_loads(element))
}

/// A value whose elements are no dearer to compute than to load.
enum View<'g> {
    Uniform(Expr),
    Computed(&'g Node),
}

impl View<'_> {
    fn of(graph: &Graph, value: Value) -> Option<View<'_>> {
        let producer = &graph[graph.producer(value)];
        match &producer.op {
            Op::Constant(tensor) => uniform_element(tensor).map(View::Uniform),
            Op::Kernel(kernel) if kernel.result().body().children().is_empty() => Some(View::Computed(producer)),
            _ => None,
        }
    }

    fn at(self, index: &[Dim]) -> Option<Expr> {
        match self {
            View::Uniform(element) => Some(element),
            View::Computed(node) => Some(node.formula()?.at(index)).filter(has_small_indices),
        }
    }
}

/// Whether no part of an expression has an index that should stop growing. Composing views can double one each time.
pub(crate) fn has_small_indices(expr: &Expr) -> bool {
    expr.largest_index() <= LARGEST_INDEX
}

/// The element of a tensor in which all are the same.
fn uniform_element(tensor: &Tensor) -> Option<Expr> {
    let (dtype, bytes) = (tensor.dtype(), tensor.bytes());
    if tensor.is_empty() || !dtype.is_computable() || bytes[dtype.size()..] != bytes[..bytes.len() - dtype.size()] {
        return None;
    }
    let first = Tensor::from_bytes(dtype, Vec::new(), bytes.slice(..dtype.size())).ok()?;
    match dtype {
        _ if dtype.is_float() => Some(Expr::float(dtype, first.to_f64s()?[0])),
        DType::Bool => Some(Expr::int(dtype, (bytes[0] != 0).into())),
        _ => Some(Expr::int(dtype, first.to_i64s()?[0])),
    }
}
