//! Reading dims and facts.

use itertools::Itertools;
use kiln_graph::{Fact, Relation};
use kiln_tensor::{Atom, Dim, Symbol, Var};
use rustc_hash::FxHashMap;

use crate::syntax::{self, Pair, Result, Rule, Tree};

const NESTING_LIMIT: usize = 64;
/// The most terms that a product may expand to.
const TERM_LIMIT: usize = 4096;
/// The most factors of a product.
const DEGREE_LIMIT: usize = 64;
/// The most atoms in the arguments of a function or the range of a variable. Each level can double their number.
const ATOM_LIMIT: usize = 4096;

pub(super) fn read_whole(text: &str) -> Result<Dim> {
    Variables::default().dim(&syntax::parse(Rule::whole_dim, text)?.required(), 0)
}

pub(super) fn read_symbol(text: &str) -> Result<Symbol> {
    Ok(symbol(syntax::parse(Rule::whole_symbol, text)?.required().as_str()))
}

pub(super) fn read_fact(text: &str, message: &str) -> Result<Fact> {
    let (mut parts, mut variables) = (syntax::parse(Rule::whole_fact, text)?.required().parts(), Variables::default());
    let left = variables.dim(&parts.required(), 0)?;
    let relation = match parts.required().as_str() {
        "==" => Relation::Equal,
        "<=" => Relation::AtMost,
        _ => Relation::BroadcastsTo,
    };
    Ok(Fact { left, relation, right: variables.dim(&parts.required(), 0)?, message: message.into() })
}

/// The index variables of a formula. Its text may use one before the range that binds it.
#[derive(Default)]
pub(super) struct Variables<'t> {
    extents: FxHashMap<u64, Pair<'t>>,
    known: FxHashMap<u64, Var>,
}

impl<'t> Variables<'t> {
    /// The variables that the ranges anywhere in a formula bind.
    pub fn of(formula: &Pair<'t>) -> Result<Variables<'t>> {
        let mut variables = Variables::default();
        for range in formula.clone().into_inner().flatten().filter(|pair| pair.as_rule() == Rule::range) {
            let mut parts = range.parts();
            let (variable, extent) = (parts.required(), parts.required());
            let earlier = variables.extents.insert(id(&variable)?, extent.clone());
            if earlier.is_some_and(|earlier| earlier.as_str().trim_end() != extent.as_str().trim_end()) {
                return Err(range.fault(format!("{} already has another range", variable.as_str())));
            }
        }
        Ok(variables)
    }

    pub fn variable(&mut self, pair: &Pair, depth: usize) -> Result<Var> {
        let id = id(pair)?;
        if !self.known.contains_key(&id) {
            let unbound = || pair.fault(format!("no range binds the variable {}", pair.as_str()));
            let extent = self.extents.get(&id).ok_or_else(unbound)?.clone();
            let extent = self.operand(&extent, depth)?;
            self.known.insert(id, Var { id, extent });
        }
        Ok(self.known[&id].clone())
    }

    pub fn dim(&mut self, pair: &Pair, depth: usize) -> Result<Dim> {
        let depth = pair.deeper(depth, NESTING_LIMIT)?;
        let (mut sum, mut sign) = (Dim::ZERO, 1);
        for part in pair.parts() {
            if part.as_rule() == Rule::sign {
                sign = if part.as_str() == "-" { -1 } else { 1 };
                continue;
            }
            if part.parts().count() > DEGREE_LIMIT {
                return Err(part.fault(format!("this product has more than {DEGREE_LIMIT} factors")));
            }
            let mut product = Dim::from(sign);
            for factor in part.parts() {
                let factor = self.factor(&factor, depth)?;
                if sum.terms().len() + (product.terms().len() + 1) * (factor.terms().len() + 1) > TERM_LIMIT {
                    return Err(pair.fault(format!("this expands to more than {TERM_LIMIT} terms")));
                }
                product = product * factor;
            }
            sum = sum + product;
        }
        Ok(sum)
    }

    /// A dim that becomes part of an atom.
    fn operand(&mut self, pair: &Pair, depth: usize) -> Result<Dim> {
        let dim = self.dim(pair, depth)?;
        if exceeds(&dim, &mut { ATOM_LIMIT }) {
            return Err(pair.fault(format!("this expands to more than {ATOM_LIMIT} factors")));
        }
        Ok(dim)
    }

    fn factor(&mut self, pair: &Pair, depth: usize) -> Result<Dim> {
        Ok(match pair.as_rule() {
            // The least integer is written as a minus and a magnitude that wraps.
            Rule::digits => (pair.number::<u64>("a number of at most 64 bits")? as i64).into(),
            Rule::variable => self.variable(pair, depth)?.index(),
            Rule::symbol => symbol(pair.as_str()).into(),
            _ => {
                let mut parts = pair.parts();
                let function = parts.required();
                let arguments: Vec<Dim> = parts.map(|argument| self.operand(&argument, depth)).try_collect()?;
                match (function.as_str(), arguments.as_slice()) {
                    ("min", [a, b]) => a.minimum(b),
                    ("max", [a, b]) => a.maximum(b),
                    ("div", [a, b]) => a.div_floor(b),
                    ("broadcast", sizes) => sizes.iter().fold(Dim::ONE, |all, size| all.broadcast(size)),
                    _ => return Err(pair.fault("expected min(a, b), max(a, b), div(a, b) or broadcast(a, ...)")),
                }
            }
        })
    }
}

/// Whether a dim has more atoms than `budget`, counting those in the ranges of its variables.
fn exceeds(dim: &Dim, budget: &mut usize) -> bool {
    dim.any(&mut |atom| {
        let Some(left) = budget.checked_sub(1) else { return true };
        *budget = left;
        matches!(atom, Atom::Var(var) if exceeds(&var.extent, budget))
    })
}

fn id(variable: &Pair) -> Result<u64> {
    variable.as_str()["i".len()..].parse().map_err(|_| variable.fault("the number of this variable is too large"))
}

fn symbol(text: &str) -> Symbol {
    let name = text.trim_start_matches('~');
    let unquoted = name.strip_prefix('\'').and_then(|name| name.strip_suffix('\''));
    Symbol { name: unquoted.map_or(name.into(), |name| name.replace("''", "'").into()), signed: name != text }
}
