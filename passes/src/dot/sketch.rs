//! Formulas at a glance: arithmetic as people write it, without indices and bounds.

use itertools::Itertools;
use kiln_graph::Expr;
use kiln_graph::formula::{Kind, MapOp};
use kiln_tensor::repr;

/// How tightly a text binds, the loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Comparison,
    Sum,
    Product,
    Atom,
}

#[derive(Clone)]
struct Phrase {
    text: String,
    precedence: Precedence,
}

impl Phrase {
    fn atom(text: String) -> Phrase {
        Phrase { text, precedence: Precedence::Atom }
    }

    fn bracketed_if(&self, needed: bool) -> String {
        if needed { format!("({})", self.text) } else { self.text.clone() }
    }
}

/// The statements of an expression, as in `t0 = sum[64](in0 * in1) + in2` and then `t0 * sigmoid(t0)`.
pub(super) fn sketch(body: &Expr, slot_name: &impl Fn(usize) -> String) -> Vec<String> {
    let parts = body.parts();
    let uses = parts.iter().flat_map(Expr::children).counts();
    let mut statements = Vec::new();
    let result = body.fold(|part, children: Vec<Phrase>| {
        let phrase = phrase(part, &children, slot_name);
        if children.is_empty() || uses.get(part).is_none_or(|&uses| uses == 1) {
            return phrase;
        }
        let name = format!("t{}", statements.len());
        statements.push(format!("{name} = {}", phrase.text));
        Phrase::atom(name)
    });
    statements.push(result.text);
    statements
}

fn phrase(part: &Expr, children: &[Phrase], slot_name: &impl Fn(usize) -> String) -> Phrase {
    let arguments = || children.iter().map(|child| &child.text).join(", ");
    Phrase::atom(match (part.kind(), children) {
        (Kind::Map { op, .. }, [left, right]) if let Some((sign, precedence)) = infix(*op) => {
            let left = left.bracketed_if(left.precedence < precedence);
            let right = right.bracketed_if(right.precedence <= precedence);
            return Phrase { text: format!("{left} {sign} {right}"), precedence };
        }
        (Kind::Map { op: MapOp::Cast, .. }, _) => format!("{}({})", part.dtype(), arguments()),
        (Kind::Map { op, .. }, _) => format!("{}({})", op.name(), arguments()),
        (Kind::Literal(_) | Kind::Index(_), _) => part.to_string(),
        (Kind::Load { array, .. }, _) => slot_name(array.id()),
        (Kind::Guard { outside, .. }, _) if outside.as_number().is_some() => format!("pad({})", children[0].text),
        (Kind::Guard { .. }, _) => format!("concat({})", arguments()),
        (Kind::Reduce { op, vars, .. }, _) => {
            format!("{}{}({})", op.name(), repr(vars.iter().map(|var| &var.extent).collect_vec()), arguments())
        }
        (Kind::Lookup { .. }, _) => {
            let (position, body) = (&children[0], &children[1]);
            format!("{}[{}]", body.bracketed_if(body.precedence < Precedence::Atom), position.text)
        }
    })
}

fn infix(op: MapOp) -> Option<(&'static str, Precedence)> {
    Some(match op {
        MapOp::Eq => ("==", Precedence::Comparison),
        MapOp::Ne => ("!=", Precedence::Comparison),
        MapOp::Lt => ("<", Precedence::Comparison),
        MapOp::Le => ("<=", Precedence::Comparison),
        MapOp::Add => ("+", Precedence::Sum),
        MapOp::Sub => ("-", Precedence::Sum),
        MapOp::Mul => ("*", Precedence::Product),
        MapOp::Div => ("/", Precedence::Product),
        _ => return None,
    })
}
