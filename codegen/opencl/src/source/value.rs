//! The values of a function as expressions, and what is known of them.

use std::fmt;

use itertools::Itertools;
use kiln_loops::{Scalar, Type};

use super::term::{self, Term, pieces};

/// The memory that a pointer points into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Global,
    Local,
    Private,
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone)]
pub struct Value {
    pub ty: Type,
    /// One for each of the [`pieces`] of its type.
    pub terms: Vec<Term>,
    /// The bits in every lane, if it is a constant.
    pub constant: Option<u64>,
    /// How many low bits are certain to be zero.
    pub zeros: u32,
    /// For a pointer, where it points.
    pub space: Space,
}

impl Value {
    /// The value with a term for each piece, given its position, its first lane and its type.
    pub fn build(ty: Type, mut term: impl FnMut(usize, usize, Type) -> Term) -> Value {
        let terms = pieces(ty).enumerate().map(|(piece, (first, ty))| term(piece, first, ty)).collect();
        Value { ty, terms, constant: None, zeros: 0, space: Space::Global }
    }

    pub fn scalar(scalar: Scalar, term: Term) -> Value {
        Value::build(scalar.into(), |_, _, _| term.clone())
    }

    /// A pointer that is a multiple of `alignment`.
    pub fn pointer(term: Term, space: Space, alignment: usize) -> Value {
        Value { space, zeros: alignment.trailing_zeros(), ..Value::scalar(Scalar::Ptr, term) }
    }

    pub fn constant(ty: Type, bits: u64) -> Value {
        let value = Value::build(ty, |_, _, ty| Term::literal(ty, bits));
        Value { constant: Some(bits), zeros: bits.trailing_zeros(), ..value }
    }

    /// The value whose lanes are these scalars.
    pub fn of_lanes(scalar: Scalar, lanes: &[Term]) -> Value {
        Value::build(scalar.x(lanes.len()), |_, first, ty| join(ty, &lanes[first..first + ty.lanes]))
    }

    /// Combines the corresponding pieces of values with equal numbers of lanes.
    pub fn zip<const N: usize>(
        scalar: Scalar,
        args: [&Value; N],
        mut combine: impl FnMut(Type, [&Term; N]) -> Term,
    ) -> Value {
        Value::build(scalar.x(args[0].ty.lanes), |piece, _, ty| combine(ty, args.map(|arg| &arg.terms[piece])))
    }

    /// The listed lanes of some values of one scalar type, laid end to end. Their terms may be repeated.
    pub fn pick(sources: &[&Value], lanes: &[usize]) -> Value {
        let all = sources.iter().flat_map(|source| source.terms.iter().zip(pieces(source.ty)));
        let all = all.flat_map(|(term, (_, ty))| (0..ty.lanes).map(move |lane| (term, ty, lane))).collect_vec();
        Value::build(sources[0].ty.scalar.x(lanes.len()), |_, first, ty| {
            let picked = lanes[first..first + ty.lanes].iter().map(|&lane| all[lane]).collect_vec();
            let ((source, whole, _), positions) = (picked[0], picked.iter().map(|&(_, _, lane)| lane));
            if picked.iter().any(|(term, ..)| *term != source) || ty.lanes == 1 || whole.lanes == 1 {
                join(ty, &picked.iter().map(|&(term, ty, lane)| component(term, ty, lane)).collect_vec())
            } else if positions.clone().eq(0..whole.lanes) {
                source.clone()
            } else {
                source.swizzle(positions)
            }
        })
    }

    /// The term of a scalar.
    pub fn term(&self) -> &Term {
        &self.terms[0]
    }

    /// One lane as a scalar. A scalar stands for every lane.
    pub fn lane(&self, lane: usize) -> Term {
        Value::pick(&[self], &[lane.min(self.ty.lanes - 1)]).terms.remove(0)
    }

    /// What precedes the name of a variable that holds a piece of this type.
    pub fn declarator(&self, piece: Type) -> String {
        if piece.scalar == Scalar::Ptr { format!("{} uchar *", self.space) } else { term::name(piece) + " " }
    }
}

fn component(term: &Term, ty: Type, lane: usize) -> Term {
    match ty {
        Type { lanes: 1, .. } => term.clone(),
        Type { scalar: Scalar::Bool, .. } => Term::infix(format!("{} != 0", term.swizzle([lane]))),
        _ => term.swizzle([lane]),
    }
}

fn join(ty: Type, lanes: &[Term]) -> Term {
    match ty {
        Type { lanes: 1, .. } => lanes[0].clone(),
        Type { scalar: Scalar::Bool, .. } => {
            Term::vector(ty, &lanes.iter().map(|lane| Term::infix(format!("-{}", lane.cast("int")))).collect_vec())
        }
        _ => Term::vector(ty, lanes),
    }
}
