//! Formulas as text: `[i0 < n, i1 < 8] t0 = sum[i2 < 4](mul($0[i0, i2], $1[i2, i1])); mul(t0, sigmoid(t0))`.
//!
//! A part that is used more than once is named first. The names abbreviate: they do not scope variables.

use std::fmt;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use kiln_tensor::{DType, Var};
use rustc_hash::FxBuildHasher;

use super::{Expr, Formula, Kind, Literal};

/// The parts that have names, in the order of their numbers.
type Named<'e> = IndexSet<&'e Expr, FxBuildHasher>;

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", ranges(&self.axes()), self.body())
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let named = repeated_parts(self);
        for (number, part) in named.iter().enumerate() {
            write!(f, "t{number} = ")?;
            spell(f, part, &named)?;
            f.write_str("; ")?;
        }
        spell(f, self, &named)
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The parts that are used more than once, each after those inside it.
fn repeated_parts(whole: &Expr) -> Named<'_> {
    fn walk<'e>(part: &'e Expr, is_repeated: &mut IndexMap<&'e Expr, bool, FxBuildHasher>) {
        if let Some(is_repeated) = is_repeated.get_mut(part) {
            *is_repeated = true;
        } else if !matches!(part.kind(), Kind::Literal(_)) {
            part.kind().children().for_each(|child| walk(child, is_repeated));
            is_repeated.insert(part, false);
        }
    }
    let mut is_repeated = IndexMap::with_capacity_and_hasher(whole.room(), FxBuildHasher);
    walk(whole, &mut is_repeated);
    is_repeated.into_iter().filter_map(|(part, is_repeated)| is_repeated.then_some(part)).collect()
}

fn spell(f: &mut fmt::Formatter, expr: &Expr, named: &Named) -> fmt::Result {
    spell_head(f, expr)?;
    let mut children = 0;
    for child in expr.kind().children() {
        f.write_str(if children == 0 { "(" } else { ", " })?;
        children += 1;
        match named.get_index_of(child) {
            Some(number) => write!(f, "t{number}")?,
            None => spell(f, child, named)?,
        }
    }
    f.write_str(if children == 0 { "" } else { ")" })
}

/// Writes all of an expression but its children.
fn spell_head(f: &mut fmt::Formatter, expr: &Expr) -> fmt::Result {
    let dtype = expr.dtype();
    match expr.kind() {
        Kind::Literal(Literal::Int(value)) if dtype == DType::I64 => write!(f, "{value}"),
        Kind::Literal(Literal::Int(value)) => write!(f, "{value}:{dtype}"),
        Kind::Literal(Literal::Float(bits)) => match dtype {
            DType::F32 => write!(f, "{:?}", f64::from_bits(*bits) as f32),
            _ => write!(f, "{:?}:{dtype}", f64::from_bits(*bits)),
        },
        Kind::Index(dim) => write!(f, "index({dim})"),
        Kind::Load { array, index } => write!(f, "${}[{}]", array.id(), index.iter().format(", ")),
        Kind::Map { op, .. } if op.is_conversion() => write!(f, "{}<{dtype}>", op.name()),
        Kind::Map { op, .. } => f.write_str(op.name()),
        Kind::Guard { bounds, .. } => {
            write!(f, "guard[{}]", bounds.iter().format_with(", ", |bound, emit| emit(&format_args!("{bound} >= 0"))))
        }
        Kind::Reduce { op, vars, .. } => write!(f, "{}{}", op.name(), ranges(vars)),
        Kind::Lookup { .. } => write!(f, "lookup{}", ranges(expr.own_vars())),
    }
}

fn ranges(vars: &[Var]) -> impl fmt::Display {
    let list = vars.iter().format_with(", ", |var, emit| emit(&format_args!("{var} < {}", var.extent)));
    fmt::from_fn(move |f| write!(f, "[{list}]"))
}
