//! Formulas as text: `[i0 < n, i1 < 8] t0 = sum[i2 < 4](mul($0[i0, i2], $1[i2, i1])); mul(t0, sigmoid(t0))`.
//!
//! A part that is used more than once is named first. The names abbreviate: they do not scope variables.

use std::fmt;

use itertools::Itertools;
use kiln_tensor::{DType, Var};
use rustc_hash::FxHashMap;

use super::{Expr, Formula, Kind, Literal};

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", ranges(&self.axes()), self.body())
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts = self.parts();
        let uses = parts.iter().flat_map(Expr::children).counts();
        let mut texts: FxHashMap<&Expr, String> = FxHashMap::default();
        let mut names = (0..).map(|number| format!("t{number}"));
        for part in &parts {
            let mut text = spell(part, &part.children().into_iter().map(|child| &texts[child]).join(", "));
            if uses.get(part).is_some_and(|&uses| uses > 1) && !matches!(part.kind(), Kind::Literal(_)) {
                let name = names.next().unwrap_or_default();
                write!(f, "{name} = {text}; ")?;
                text = name;
            }
            texts.insert(part, text);
        }
        f.write_str(&texts[self])
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn spell(expr: &Expr, children: &str) -> String {
    let dtype = expr.dtype();
    match expr.kind() {
        Kind::Literal(Literal::Int(value)) if dtype == DType::I64 => value.to_string(),
        Kind::Literal(Literal::Int(value)) => format!("{value}:{dtype}"),
        Kind::Literal(Literal::Float(bits)) => match dtype {
            DType::F32 => format!("{:?}", f64::from_bits(*bits) as f32),
            _ => format!("{:?}:{dtype}", f64::from_bits(*bits)),
        },
        Kind::Index(dim) => format!("index({dim})"),
        Kind::Load { array, index } => format!("${}[{}]", array.id(), index.iter().format(", ")),
        Kind::Map { op, .. } if op.is_conversion() => format!("{}<{dtype}>({children})", op.name()),
        Kind::Map { op, .. } => format!("{}({children})", op.name()),
        Kind::Guard { bounds, .. } => {
            format!("guard[{}]({children})", bounds.iter().map(|bound| format!("{bound} >= 0")).format(", "))
        }
        Kind::Reduce { op, vars, .. } => format!("{}{}({children})", op.name(), ranges(vars)),
        Kind::Lookup { .. } => format!("lookup{}({children})", ranges(expr.own_vars())),
    }
}

fn ranges(vars: &[Var]) -> String {
    format!("[{}]", vars.iter().map(|var| format!("{var} < {}", var.extent)).format(", "))
}
