//! Algebra on products whose prologues have been inlined.

use kiln_graph::formula::{Contraction, Kind, MapOp, ReduceOp};
use kiln_graph::{Array, Expr, Formula};
use kiln_tensor::{DType, Dim, Tensor, Var};

/// The operands of a formula, and theirs in turn.
pub trait Surroundings {
    /// The element that a load reads, if a formula defines its array.
    fn definition(&mut self, load: &Expr) -> Option<Expr>;

    /// The elements of an array, if it is a constant.
    fn constant(&self, array: &Array) -> Option<&Tensor>;
}

/// A formula with the same value as one that is this product, and that does less work.
pub fn cheapen(formula: &Formula, product: &Contraction, around: &mut impl Surroundings) -> Option<Formula> {
    let sum = divide_last(product, around).or_else(|| select_row(product, around))?;
    Some(formula.map_body(|body| body.replace(&product.sum, &sum)))
}

/// Divides by a softmax's total once for each result, and not for each weight. Weights of at most 1 cannot overflow the
/// sum much sooner than their shares would.
fn divide_last(product: &Contraction, around: &mut impl Surroundings) -> Option<Expr> {
    let [weight, total] = product.left.as_map(MapOp::Div)? else { return None };
    let exponential = around.definition(weight)?;
    let mut combines = |whole: &Expr, op: ReduceOp, term: &Expr| {
        around.definition(whole).is_some_and(|whole| reduces(&whole, op, term, &product.depth))
    };
    let [score, shift] = exponential.as_map(MapOp::Exp)?[0].as_map(MapOp::Sub)? else { return None };
    let applies = combines(shift, ReduceOp::Max, score)
        && combines(total, ReduceOp::Sum, weight)
        && !product.sum.dtype().is_narrow_float()
        && product.depth.iter().all(|var| !total.depends_on(var));
    // With nothing to sum the result is 0, whatever the total.
    let nonempty = Var::count(&product.depth) - 1;
    applies.then(|| {
        let sum = (weight * &product.right).reduce_over(ReduceOp::Sum, product.depth.clone());
        sum / Expr::guard([nonempty], total.clone(), total.like(1))
    })
}

/// Whether `whole` combines `term` over all values of `vars`, whatever it calls them.
fn reduces(whole: &Expr, wanted: ReduceOp, term: &Expr, vars: &[Var]) -> bool {
    let Kind::Reduce { op, vars: own, body } = whole.kind() else { return false };
    let renaming: Vec<(Var, Dim)> = own.iter().cloned().zip(vars.iter().map(Var::index)).collect();
    *op == wanted
        && own.iter().map(|var| &var.extent).eq(vars.iter().map(|var| &var.extent))
        && body.replace_vars(&renaming) == *term
}

/// A one-hot row times a finite matrix is a row of the matrix, or zero.
fn select_row(product: &Contraction, around: &impl Surroundings) -> Option<Expr> {
    let [var] = &product.depth[..] else { return None };
    let [a, b] = product.left.as_map(MapOp::Cast)?[0].as_map(MapOp::Eq)? else { return None };
    let (counter, class) = if a.depends_on(var) { (a, b) } else { (b, a) };
    let matrix = around.constant(product.right.as_load()?.0)?;
    if class.depends_on(var) || !counts(around, counter, var) || !matrix.is_finite() {
        return None;
    }
    // The class may be a float, and need not be in range.
    let position = class.cast(DType::I64).max(0).min(Expr::index(&var.extent - 1));
    let row = Expr::lookup(position.clone(), &var.extent, |at| product.right.replace_vars(&[(var.clone(), at)]));
    Some(position.cast(class.dtype()).equals(class).select(row, 0))
}

/// Whether an expression is a constant whose element at `var` is `var`.
fn counts(around: &impl Surroundings, counter: &Expr, var: &Var) -> bool {
    let elements = || {
        let (array, _) = counter.as_load().filter(|(array, index)| array.shape().offset(index) == var.index())?;
        around.constant(array).filter(|tensor| Dim::from(tensor.len()) == var.extent)?.to_f64s()
    };
    elements()
        .is_some_and(|elements| elements.iter().enumerate().all(|(position, &element)| element == position as f64))
}
