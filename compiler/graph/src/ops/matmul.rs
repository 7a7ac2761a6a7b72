//! Matrix products.

use super::activation::scaled;
use super::elementwise::in_floats;
use super::prelude::*;
use crate::expand::Stretch;

operators! {
    /// The product of matrices, broadcast over leading axes. A vector on either side loses its axis.
    MatMul {}
    /// `alpha * A * B + beta * C`, with either matrix transposed.
    Gemm { alpha: f32 = 1.0, beta: f32 = 1.0, trans_a as "transA": bool = false, trans_b as "transB": bool = false }
    /// Multiplies each row by the matrices of a stack that its indices choose, and adds their biases.
    GroupedMatMul { trans_b as "transB": bool = false }
}

/// The index maps of a product with NumPy's rules.
pub(crate) struct Product {
    /// The shape of the result.
    pub(crate) shape: Shape,
    /// The size of the axis that is summed over.
    pub(crate) depth: Dim,
    batch_rank: usize,
    /// For each side, how its batch is broadcast and whether it is a matrix rather than a vector.
    sides: [(Stretch, bool); 2],
}

impl Product {
    /// Checks that operands of these shapes multiply.
    pub(crate) fn new(b: &mut Builder, left: &[Dim], right: &[Dim]) -> Result<Product> {
        let problem = format_args!("the shapes {} and {} do not multiply", repr(left), repr(right));
        ensure!(!left.is_empty() && !right.is_empty(), "{problem}");
        let (left_batch, left) = left.split_at(left.len().saturating_sub(2));
        let (right_batch, right) = right.split_at(right.len().saturating_sub(2));
        let depth = b.require_equal(&left[left.len() - 1], &right[0], problem)?;
        let batch = b.common_shape([left_batch, right_batch]);
        let sides =
            [(b.stretch(left_batch, &batch)?, left.len() == 2), (b.stretch(right_batch, &batch)?, right.len() == 2)];
        let shape = [&batch, &left[..left.len() - 1], &right[1..]].concat().into();
        Ok(Product { shape, depth, batch_rank: batch.len(), sides })
    }

    /// The index in the left operand of term `k` of the result's element `i`.
    pub(crate) fn left(&self, i: &[Dim], k: &Dim) -> Vec<Dim> {
        let ((stretch, is_matrix), (batch, rest)) = (&self.sides[0], i.split_at(self.batch_rank));
        [&stretch.index(batch), &rest[..usize::from(*is_matrix)], std::slice::from_ref(k)].concat()
    }

    /// The index in the right operand of term `k` of the result's element `i`.
    pub(crate) fn right(&self, i: &[Dim], k: &Dim) -> Vec<Dim> {
        let ((stretch, is_matrix), batch) = (&self.sides[1], &i[..self.batch_rank]);
        [&stretch.index(batch), std::slice::from_ref(k), &i[i.len() - usize::from(*is_matrix)..]].concat()
    }

    /// The sum for the result's element `i` of `term(left index, right index)`.
    pub(crate) fn sum(&self, i: &[Dim], term: impl FnOnce(&[Dim], &[Dim]) -> Expr) -> Expr {
        Expr::sum(std::slice::from_ref(&self.depth), |k| term(&self.left(i, &k[0]), &self.right(i, &k[0])))
    }
}

/// The product of two arrays with NumPy's rules.
pub(crate) fn matmul(b: &mut Builder, left: &Array, right: &Array) -> Result<Array> {
    let product = Product::new(b, left.shape(), right.shape())?;
    b.compute(&product.shape, |i| product.sum(i, |l, r| left.at(l) * right.at(r)))
}

impl Expand for MatMul {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let [left, right] = call.inputs()?;
        Ok(matmul(b, &left, &right)?.into())
    }
}

/// An index or a shape with its last two entries swapped if `flip` is set.
fn oriented(dims: &[Dim], flip: bool) -> Vec<Dim> {
    match dims {
        [batch @ .., row, column] if flip => [batch, &[column.clone(), row.clone()]].concat(),
        _ => dims.to_vec(),
    }
}

impl Gemm {
    /// The result for the operands of a call.
    pub fn apply(&self, b: &mut Builder, call: &Call) -> Result<Array> {
        let ([left, right], bias) = (call.inputs()?, call.optional(2)?);
        ensure!(right.rank() == 2, "B must be a matrix, not {}", right.ty());
        ensure!(left.rank() == 2 || call.opset >= 29, "A must be a matrix, not {}", left.ty());
        let product = Product::new(b, &oriented(left.shape(), self.trans_a), &oriented(right.shape(), self.trans_b))?;
        let bias = bias.filter(|_| self.beta != 0.0).map(|bias| b.broadcast(&bias, &product.shape)).transpose()?;
        let scaled = |x: Expr, factor| if factor == 1.0 { x } else { in_floats(&x, |x| scaled(x.clone(), factor)) };
        b.compute(&product.shape, |i| {
            let sum = product.sum(i, |l, r| left.at(&oriented(l, self.trans_a)) * right.at(&oriented(r, self.trans_b)));
            bias.iter().fold(scaled(sum, self.alpha), |sum, bias| sum + scaled(bias.at(i), self.beta))
        })
    }
}

impl Expand for Gemm {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        Ok(self.apply(b, call)?.into())
    }
}

impl Expand for GroupedMatMul {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let ([x, weights, choices], bias) = (call.inputs()?, call.optional(3)?);
        let ([rows, depth], [groups, matrix @ ..], [_, chosen]) =
            (&x.shape()[..], &weights.shape()[..], &choices.shape()[..])
        else {
            return Err(invalid!("the input and group_indices must be matrices, and the weights a stack of them"));
        };
        ensure!(matrix.len() == 2, "{} must be a stack of matrices", weights.ty());
        let columns = &oriented(matrix, self.trans_b)[1];
        b.require_equal(&oriented(matrix, self.trans_b)[0], depth, "the input and the weights do not multiply")?;
        b.require_shape(&choices, &[rows.clone(), chosen.clone()], "group_indices")?;
        bias.iter().try_for_each(|bias| b.require_shape(bias, &[groups.clone(), columns.clone()], "the bias"))?;
        let products = b.compute([rows.clone(), chosen.clone(), columns.clone()], |i| {
            Expr::lookup(choices.at(&i[..2]).cast(DType::I64), groups, |group| {
                let sum = Expr::sum(std::slice::from_ref(depth), |k| {
                    let entry = oriented(&[k[0].clone(), i[2].clone()], self.trans_b);
                    x.at(&[i[0].clone(), k[0].clone()]) * weights.at(&[vec![group.clone()], entry].concat())
                });
                bias.iter().fold(sum, |sum, bias| sum + bias.at(&[group.clone(), i[2].clone()]))
            })
        });
        Ok(products?.into())
    }
}
