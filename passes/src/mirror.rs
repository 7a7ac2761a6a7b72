//! Halves the products of filters that are symmetric or antisymmetric about their middle, as the rows of a Fourier or
//! cosine basis and linear-phase filters are: `w*a ± w*b = w*(a ± b)`.

use itertools::Itertools;
use kiln_graph::formula::{Contraction, ReduceOp};
use kiln_graph::{Expr, Formula, Graph};
use kiln_tensor::{DType, Dim, Shape, Var};

use crate::rewrite::{Draft, rewrite_formulas};

/// With fewer taps or filters than this, adding the data takes as long as the products that it saves.
const FEWEST: usize = 32;

/// Folds each product whose columns are all mirror images of themselves, those of one sign before those of the other.
pub fn mirror(graph: &Graph) -> Graph {
    rewrite_formulas(graph, Formula::reduces, |draft, formula| {
        let mut readings = Contraction::readings(formula).into_iter();
        let (symmetry, product) = readings.find_map(|product| Some((Symmetry::of(draft, &product)?, product)))?;
        let folded = symmetry.fold(draft, formula, &product);
        Some(draft.compute(folded))
    })
}

struct Symmetry {
    /// Two taps mirror each other if they add up to this. A periodic window leaves the first without a partner.
    span: usize,
    /// The number of columns in each group, and whether its mirrored taps have opposite signs.
    groups: Vec<(usize, bool)>,
}

impl Symmetry {
    fn of(draft: &Draft, product: &Contraction) -> Option<Symmetry> {
        let ([tap], [column], []) = (&product.depth[..], &product.columns[..], &product.batch[..]) else { return None };
        let [taps, columns] = [tap, column].map(|var| var.extent.as_usize().filter(|&count| count >= FEWEST));
        let (taps, columns, (_, offset)) = (taps?, columns?, product.right.as_flat_load()?);
        let weights = draft.weights(product.right.as_load()?.0).filter(|weights| weights.dtype() == DType::F32)?;
        let start = offset.replace_vars(&[(tap.clone(), Dim::ZERO), (column.clone(), Dim::ZERO)]);
        let [start, down, across] =
            [start.as_usize()?, offset.stride(tap)?.as_usize()?, offset.stride(column)?.as_usize()?];
        let elements = weights.bytes().as_chunks().0;
        let at = |tap: usize, column: usize| f32::from_le_bytes(elements[start + tap * down + column * across]);
        [taps - 1, taps].into_iter().cartesian_product([false, true]).find_map(|(span, opposed)| {
            let mirrors = |column: usize, opposed: bool| {
                let sign = if opposed { -1.0 } else { 1.0 };
                (span + 1 - taps..span.div_ceil(2))
                    .all(|tap| at(tap, column).is_finite() && at(span - tap, column) == sign * at(tap, column))
            };
            let first = (0..columns).take_while(|&column| mirrors(column, opposed)).count();
            let groups = [(first, opposed), (columns - first, !opposed)].into_iter().filter(|&(count, _)| count > 0);
            (first > 0 && (first..columns).all(|column| mirrors(column, !opposed)))
                .then(|| Symmetry { span, groups: groups.collect() })
        })
    }

    /// Adds a folded product for each group, and gives the formula with those in the place of its sum.
    fn fold(&self, draft: &mut Draft, formula: &Formula, product: &Contraction) -> Formula {
        let (tap, column) = (&product.depth[0], &product.columns[0]);
        let axis = column.id as usize;
        let mut sums: Option<Expr> = None;
        let mut first = 0;
        for &(count, opposed) in &self.groups {
            let mut shape = formula.shape().to_vec();
            shape[axis] = count.into();
            let group = Formula::new(Shape::from(shape), |index| {
                let mut pairs = formula.axes().into_iter().zip(index.iter().cloned()).collect_vec();
                pairs[axis].1 = &index[axis] + first;
                let near = Var::fresh(self.span / 2 + 1);
                let at = |factor: &Expr, position: Dim| {
                    factor.replace_vars(&[&pairs[..], &[(tap.clone(), position)]].concat())
                };
                let far = Dim::from(self.span) - near.index();
                let has_partner = [&tap.extent - 1 - &far, &far - near.index() - 1];
                let partner = Expr::guard(has_partner, at(&product.left, far), product.left.like(0));
                let own = at(&product.left, near.index());
                let folded = if opposed { own - partner } else { own + partner };
                (folded * at(&product.right, near.index())).reduce_over(ReduceOp::Sum, vec![near])
            });
            let mut index = formula.index();
            index[axis] = column.index() - first;
            let element = draft.compute(group).at(&index);
            sums = Some(match sums {
                Some(earlier) => Expr::guard([Dim::from(first) - 1 - column.index()], earlier, element),
                None => element,
            });
            first += count;
        }
        formula.map_body(|body| body.replace(&product.sum, sums.as_ref().unwrap_or(&product.sum)))
    }
}
