//! Makes views free, and applies algebraic identities.

mod algebra;

use kiln_graph::{Array, Expr, Formula, Graph, Op, Rewriter};
use kiln_tensor::{DType, Dim, Tensor};

/// The most atoms in the index of a view that is still composed with others.
const LARGEST_INDEX: usize = 48;

/// Reads through views and scalar constants, drops operations that change nothing, and bypasses copies.
pub fn simplify(graph: &Graph) -> Graph {
    rewrite_formulas(graph, |rewriter, id, formula| {
        let formula = formula.map_body(|body| body.rewrite(algebra::simplify));
        match formula.as_reshape().filter(|source| source.shape() == formula.shape()) {
            Some(source) => source.value(),
            None => rewriter.compute(id, formula),
        }
    })
}

/// Replaces each formula by the value that `replace` makes of it, given over the new graph with its views read through.
pub(crate) fn rewrite_formulas(
    graph: &Graph,
    mut replace: impl FnMut(&mut Rewriter, kiln_graph::NodeId, Formula) -> kiln_graph::Value,
) -> Graph {
    let mut rewriter = Rewriter::new(graph);
    for (id, node) in graph.nodes() {
        let node = rewriter.translate(node.clone());
        match node.formula() {
            Some(formula) => {
                // A window would repeat an uneven access for each of its taps.
                let element = |array: &Array, index: &[Dim]| {
                    read_through(&rewriter.new, array, index)
                        .filter(|element| !(formula.is_window(index) && element.is_uneven_load()))
                };
                let direct = formula.map_body(|body| body.replace_loads(element));
                let value = replace(&mut rewriter, id, direct);
                rewriter.forward(id, [value]);
            }
            None => rewriter.replace(id, node),
        }
    }
    rewriter.finish()
}

/// The element of an array, if computing it is no dearer than loading it.
fn read_through(graph: &Graph, array: &Array, index: &[Dim]) -> Option<Expr> {
    let producer = &graph[graph.producer(array.value())];
    match &producer.op {
        Op::Constant(tensor) => uniform_element(tensor),
        Op::Kernel(kernel) if kernel.result().body().children().is_empty() => {
            Some(producer.formula()?.at(index)).filter(has_small_indices)
        }
        _ => None,
    }
}

/// Whether no part of an expression has an index that should stop growing. Composing views can double one each time.
pub(crate) fn has_small_indices(expr: &Expr) -> bool {
    expr.parts().iter().all(|part| {
        let mut atoms = 0;
        part.own_dims().into_iter().filter(|dim| dim.has_vars()).for_each(|dim| dim.for_each_atom(|_| atoms += 1));
        atoms <= LARGEST_INDEX
    })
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
