//! Reading through views and uniform constants, whose elements are no dearer to compute than to load.

use kiln_graph::{Array, Expr, Formula, Graph, Op, Value};
use kiln_tensor::{DType, Dim, Tensor};

use crate::applied::{Applied, Memo, Numbering};

/// The most atoms in the index of a view that is still composed with others.
const LARGEST_INDEX: usize = 48;

#[derive(PartialEq, Eq, Hash)]
enum View {
    Uniform(Expr),
    Computed(Applied<usize>),
}

/// What has been worked out about the views of one graph.
#[derive(Default)]
pub struct Views {
    uniform: Memo<Value, Option<Expr>>,
    /// By a formula and the view in each of its slots.
    direct: Memo<(Formula, Vec<Option<View>>), Applied<usize>>,
}

impl Views {
    /// A formula that computes the elements of the views that `reader` reads.
    pub fn read_through(&mut self, graph: &Graph, reader: &Applied) -> Applied {
        let mut numbering = Numbering::default();
        let formula = numbering.number_all(reader).formula;
        let views = reader.operands.iter().map(|&value| self.view(graph, value, &mut numbering)).collect();
        let direct = self.direct.get((formula, views), |(formula, views)| Applied::gather(&substitute(formula, views)));
        let operands = direct.operands.iter().map(|&number| numbering.value(number)).collect();
        Applied { formula: direct.formula.clone(), operands }
    }

    pub fn is_view(&mut self, graph: &Graph, value: Value) -> bool {
        match &graph[graph.producer(value)].op {
            Op::Constant(tensor) => self.uniform.get(value, |_| uniform_element(tensor)).is_some(),
            Op::Kernel(kernel) => kernel.result().body().children().is_empty(),
            _ => false,
        }
    }

    fn view(&mut self, graph: &Graph, value: Value, numbering: &mut Numbering) -> Option<View> {
        self.is_view(graph, value).then_some(())?;
        match graph.constant(value) {
            Some(tensor) => self.uniform.get(value, |_| uniform_element(tensor)).clone().map(View::Uniform),
            None => Some(View::Computed(numbering.number_all(&Applied::of(&graph[graph.producer(value)])?))),
        }
    }
}

fn substitute(formula: &Formula, views: &[Option<View>]) -> Formula {
    let element = |array: &Array, index: &[Dim]| {
        let element = match views[array.id()].as_ref()? {
            View::Uniform(element) => element.clone(),
            View::Computed(view) => Some(view.over_numbers().at(index)).filter(has_small_indices)?,
        };
        // A window would repeat an uneven access for each of its taps.
        (!(formula.is_window(index) && element.is_uneven_load())).then_some(element)
    };
    formula.map_body(|body| body.replace_loads(element))
}

/// Whether no part of an expression has an index that should stop growing. Composing views can double one each time.
pub fn has_small_indices(expr: &Expr) -> bool {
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
