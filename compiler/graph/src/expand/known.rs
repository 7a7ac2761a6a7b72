//! The symbolic values of small integer tensors, which make the arithmetic of shapes vanish.
//!
//! No operator knows of this. Any small formula is evaluated, element by element, from what is known of its operands.

use itertools::Itertools;
use kiln_tensor::{DType, Dim, Shape, Tensor, TensorType, Var};
use rustc_hash::FxHashMap;

use super::{Builder, Result};
use crate::formula::{Kind, MapOp};
use crate::{Array, Expr, Formula, Node, Value};

/// The most elements in a tensor whose values are tracked, and the most terms in a reduction that is unrolled.
const MAX_ELEMENTS: usize = 64;
/// The most atoms in a tracked value. Beyond it a run-time symbol is cheaper, and growth could be exponential.
const MAX_ATOMS: usize = 32;

/// The elements, as far as they are known, of each small integer or boolean tensor that is not a constant.
#[derive(Clone, Default)]
pub(super) struct Known(FxHashMap<Value, Vec<Option<Dim>>>);

impl Known {
    pub(super) fn forget(&mut self, value: Value) {
        self.0.remove(&value);
    }
}

/// Every index of a shape, in order, if they are few.
fn few_indices(shape: &[Dim]) -> Option<Vec<Vec<Dim>>> {
    let count = shape.iter().try_fold(1usize, |count, size| count.checked_mul(size.as_usize()?))?;
    let shape = Shape::from(shape);
    (count <= MAX_ELEMENTS).then(|| (0..count).map(|offset| shape.index(&offset.into())).collect())
}

fn integer_tensor(ty: &TensorType, elements: &[Dim]) -> Option<Tensor> {
    let elements: Vec<i64> = elements.iter().map(Dim::as_i64).collect::<Option<_>>()?;
    let bytes = elements.iter().flat_map(|element| element.to_le_bytes().into_iter().take(ty.dtype.size()));
    Tensor::from_bytes(ty.dtype, ty.shape.to_static()?, bytes.collect_vec()).ok()
}

impl Builder<'_> {
    /// The value of an integer or boolean expression without index variables, if it follows from sizes and constants.
    pub fn known(&mut self, expr: &Expr) -> Option<Dim> {
        expr.fold(|part, children: Vec<Option<Dim>>| {
            part.dtype().integer_range()?;
            let value = self.known_part(part, &children)?;
            (!value.has_vars() && value.atom_count() <= MAX_ATOMS && self.fits(&value, part.dtype())).then_some(value)
        })
    }

    /// Adds the node of a checked formula. One whose elements are all known no longer reads its operands.
    pub(super) fn add_formula(&mut self, formula: &Formula, node: Node) -> Result<Array> {
        let ty = formula.ty();
        let Some(indices) = ty.dtype.integer_range().and_then(|_| few_indices(&ty.shape)) else {
            return Ok(self.add_array(node, ty));
        };
        let elements = indices.iter().map(|index| self.known(&formula.at(index))).collect_vec();
        let all: Option<Vec<Dim>> = elements.iter().cloned().collect();
        if let Some(tensor) = all.as_ref().and_then(|all| integer_tensor(&ty, all)) {
            return Ok(self.constant(tensor));
        }
        let listed = |all: Vec<Dim>| Formula::new(&ty.shape, |i| Expr::table(&ty.shape.offset(i), &all).cast(ty.dtype));
        let node = all.map(listed).map_or(node, Node::compute);
        let array = self.add_array(node, ty);
        self.known.0.insert(array.value(), elements);
        Ok(array)
    }

    fn known_part(&mut self, part: &Expr, children: &[Option<Dim>]) -> Option<Dim> {
        match part.kind() {
            Kind::Literal(_) | Kind::Index(_) => part.as_dim(),
            Kind::Load { array, index } => self.known_element(array, index),
            Kind::Guard { .. } => None,
            Kind::Map { op: MapOp::Select, .. } if let Some(condition) = children[0].as_ref()?.as_i64() => {
                children[if condition == 0 { 2 } else { 1 }].clone()
            }
            Kind::Map { op, .. } => {
                self.apply(*op, part.dtype(), &children.iter().cloned().collect::<Option<Vec<_>>>()?)
            }
            Kind::Lookup { var, body, .. } => {
                let position = children[0].clone().filter(|position| position.is_within(&var.extent))?;
                self.known(&body.replace_vars(&[(var.clone(), position)]))
            }
            Kind::Reduce { op, vars, body } => {
                let indices = few_indices(&vars.iter().map(|var| var.extent.clone()).collect_vec())?;
                let pairs = |index: Vec<Dim>| vars.iter().cloned().zip(index).collect::<Vec<(Var, Dim)>>();
                let terms = indices.into_iter().map(|index| body.replace_vars(&pairs(index)));
                self.known(&terms.tree_reduce(|a, b| Expr::map(op.combiner(part.dtype()), [a, b]))?)
            }
        }
    }

    fn known_element(&mut self, array: &Array, index: &[Dim]) -> Option<Dim> {
        let offset = array.shape().offset(index).as_usize()?;
        let tracked = self.known.0.get(&array.value()).and_then(|elements| elements.get(offset)?.clone());
        tracked.or_else(|| {
            array.shape().count().as_usize().filter(|&count| count <= MAX_ELEMENTS)?;
            Some((*self.value(array)?.to_i64s()?.get(offset)?).into())
        })
    }

    /// Whether a type holds a value. Exporters keep sizes in `int32`, so that much is required of each run.
    fn fits(&mut self, value: &Dim, dtype: DType) -> bool {
        let Some((least, greatest)) = dtype.integer_range() else { return false };
        let (low, high) = value.interval();
        match dtype {
            DType::I64 => true,
            _ if least <= low && high <= greatest => true,
            DType::I32 if i32::try_from(value.estimate()).is_ok() => {
                let problem = "a size does not fit in int32";
                self.require_at_most(i32::MIN, value, problem)
                    .and(self.require_at_most(value, i32::MAX, problem))
                    .is_ok()
            }
            _ => false,
        }
    }

    fn apply(&self, op: MapOp, dtype: DType, args: &[Dim]) -> Option<Dim> {
        let is_bool = dtype == DType::Bool;
        Some(match (op, args) {
            (MapOp::Cast, [a]) if is_bool => self.differs(a, &Dim::ZERO)?,
            (MapOp::Cast, [a]) => a.clone(),
            (MapOp::Neg, [a]) => -a.clone(),
            (MapOp::Abs, [a]) => self.greater(a, &-a.clone()),
            (MapOp::Not, [a]) if is_bool => Dim::ONE - a,
            (MapOp::Add, [a, b]) => a + b,
            (MapOp::Sub, [a, b]) => a - b,
            (MapOp::Mul, [a, b]) => a * b,
            (MapOp::Div, [a, b]) => self.quotient(a, b)?,
            (MapOp::Rem, [a, b]) if *b != 0 => a - self.quotient(a, b)? * b,
            (MapOp::Min, [a, b]) => self.lesser(a, b),
            (MapOp::Max, [a, b]) => self.greater(a, b),
            (MapOp::And, [a, b]) if is_bool => a.minimum(b),
            (MapOp::Or, [a, b]) if is_bool => a.maximum(b),
            (MapOp::Xor, [a, b]) if is_bool => self.differs(a, b)?,
            (MapOp::Eq, [a, b]) => Dim::ONE - self.differs(a, b)?,
            (MapOp::Ne, [a, b]) => self.differs(a, b)?,
            (MapOp::Lt, [a, b]) => self.is_below(a, b)?,
            (MapOp::Le, [a, b]) => Dim::ONE - self.is_below(b, a)?,
            (MapOp::Select, [condition, a, b]) => b + condition * (a - b),
            _ => return None,
        })
    }

    fn lesser(&self, a: &Dim, b: &Dim) -> Dim {
        self.in_order(a, b).map_or_else(|| a.minimum(b), |(lesser, _)| lesser.clone())
    }

    fn greater(&self, a: &Dim, b: &Dim) -> Dim {
        self.in_order(a, b).map_or_else(|| a.maximum(b), |(_, greater)| greater.clone())
    }

    fn in_order<'d>(&self, a: &'d Dim, b: &'d Dim) -> Option<(&'d Dim, &'d Dim)> {
        [(a, b), (b, a)].into_iter().find(|(lesser, greater)| self.proves_at_most(lesser, greater))
    }

    /// 1 if `a < b`, and otherwise 0.
    fn is_below(&self, a: &Dim, b: &Dim) -> Option<Dim> {
        let moderate = |dim: &Dim| dim.constant_term().unsigned_abs() < 1 << 61;
        if self.proves_at_most(b, a) {
            Some(Dim::ZERO)
        } else if a.interval().1 < b.interval().0 || moderate(a) && self.proves_at_most(&(a + 1), b) {
            Some(Dim::ONE)
        } else {
            (moderate(a) && moderate(b)).then(|| (b - a).maximum(0).minimum(1))
        }
    }

    fn differs(&self, a: &Dim, b: &Dim) -> Option<Dim> {
        Some(self.is_below(a, b)?.maximum(self.is_below(b, a)?))
    }

    /// The quotient rounded towards zero.
    fn quotient(&self, a: &Dim, b: &Dim) -> Option<Dim> {
        if let (Some(a), Some(b)) = (a.as_i64(), b.as_i64()) {
            return a.checked_div(b).map(Dim::from);
        }
        if *b == 1 {
            return Some(a.clone());
        }
        let part = |a: &Dim| self.greater(a, &Dim::ZERO).div_floor(b);
        self.proves_at_most(&Dim::ZERO, b).then(|| part(a) - part(&-a.clone()))
    }
}
