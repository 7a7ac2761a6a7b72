//! The two factors of a product: what they are, and the method that suits them.

use kiln_graph::Expr;
use kiln_graph::formula::{Contraction, MapOp};
use kiln_graph::lower::simplify_sum;
use kiln_tensor::{DType, Dim, Var};

use super::method::{MOST_ROWS, Method};
use super::panels::Matrices;
use crate::Precision;
use crate::kernels::frame::Frame;
use crate::kernels::weights::View;
use crate::target::DotProducts;

/// The most products of rounded bytes whose sum cannot overflow. Words would have few bits left in a longer one.
const DEEPEST_ROUNDED: i64 = 1 << 16;

/// The factors over flat memory, without the casts that only widen them.
pub struct Factors {
    pub left: Expr,
    pub right: Expr,
    /// Ordered as the left factor lies in memory.
    pub depth: Vec<Var>,
    columns: Vec<Var>,
    /// The right factor, if it is known at compile time.
    pub weights: Option<Matrices>,
    /// The type in which the products are summed.
    pub sum: DType,
}

impl Factors {
    pub fn new(frame: &Frame, product: &Contraction, batch: &[Var]) -> Factors {
        let factors = [&product.left, &product.right].map(|factor| unwidened(factor).flattened());
        let (depth, [left, right]) = simplify_sum(product.depth.clone(), factors);

        let groups = [batch, &depth, &product.columns];
        let weights =
            right.as_flat_load().and_then(|(id, offset)| View::new(frame.constant(id)?, &offset, &groups.concat()));
        let weights = weights.map(|view| Matrices::new(view, groups.map(<[Var]>::len)));
        let sum = if product.sum.dtype().is_narrow_float() { DType::F32 } else { product.sum.dtype() };
        let packable = |weights: &Matrices| {
            if sum == DType::F32 { weights.holds_floats() } else { sum.is_integer() || right.dtype() == sum }
        };
        Factors { weights: weights.filter(packable), left, right, depth, columns: product.columns.clone(), sum }
    }

    /// The number of products in each sum.
    pub fn length(&self) -> Dim {
        Var::count(&self.depth)
    }

    /// The position in the sum, in terms of its variables.
    pub fn position(&self) -> Dim {
        Var::position(&self.depth)
    }

    /// The methods that could multiply them, the ordinary one first.
    pub fn methods(&self, frame: &Frame) -> Vec<Method> {
        let (target, precision) = (frame.target(), frame.kernels.precision);
        let has_weights = self.weights.is_some();
        let may_scale = self.sum == DType::F32 && self.weights.iter().all(|weights| weights.batch.len() == 1);
        let may_round = may_scale && precision >= Precision::Fast && self.length().estimate() <= DEEPEST_ROUNDED;
        let may_pair = may_scale && precision >= Precision::F32 && target.spare_adders && target.lanes() >= MOST_ROWS;
        let is_static = [&self.depth, &self.columns].iter().all(|vars| Var::count(vars).as_usize().is_some());
        let takes_bytes = may_round && precision == Precision::Int8 && has_weights;
        let (is_mixed, is_any) = (target.dot == DotProducts::MixedBytes, target.dot == DotProducts::AnyBytes);
        let methods = [
            (self.ordinary_method(target.dot), true),
            (Method::Paired, may_pair && is_static),
            (Method::Words { paired: false }, may_round && (is_mixed || target.dot == DotProducts::Words)),
            // The adders are idle only beside a dot instruction that accumulates.
            (Method::Words { paired: true }, may_round && may_pair && is_mixed),
            // Padding an odd depth could multiply a stale NaN.
            (Method::BFLOAT, may_round && target.bfloat_dot && has_weights && self.length().modulo(2) == 0),
            (Method::Bytes { left: DType::U8 }, takes_bytes && is_mixed),
            (Method::Bytes { left: DType::I8 }, takes_bytes && is_any),
        ];
        methods.into_iter().filter_map(|(method, applies)| applies.then_some(method)).collect()
    }

    fn ordinary_method(&self, dot: DotProducts) -> Method {
        let (left, right) = (self.left.dtype(), self.right.dtype());
        let fits_word = |dtype: DType| dtype.is_integer() && (dtype.size() == 1 || dtype == DType::I16);
        match (dot, left, right) {
            _ if self.sum != DType::I32 || self.weights.is_none() => Method::Plain(self.sum),
            (DotProducts::MixedBytes, DType::U8, DType::I8)
            | (DotProducts::AnyBytes, DType::U8 | DType::I8, DType::U8 | DType::I8) => Method::Dot { left, right },
            (DotProducts::MixedBytes | DotProducts::Words, ..) if fits_word(left) && fits_word(right) => {
                Method::Dot { left: DType::I16, right: DType::I16 }
            }
            _ => Method::Plain(self.sum),
        }
    }
}

fn unwidened(factor: &Expr) -> &Expr {
    let widens = |from: DType, to: DType| match to {
        DType::F32 => from.is_narrow_float(),
        _ => to == DType::I32 && from.is_integer() && from.size() < to.size(),
    };
    match factor.as_map(MapOp::Cast) {
        Some([narrow]) if widens(narrow.dtype(), factor.dtype()) => narrow,
        _ => factor,
    }
}
