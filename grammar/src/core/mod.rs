//! Core-level graphs in the official syntax.
//!
//! [`lower`] spells each core operator, fact and bundle as an ONNX node of the domain `kiln`, and each symbolic size as a
//! symbol that stands for its expression. The result goes through the same export as any model. [`raise`] undoes it.

mod dim;
mod formula;
mod loops;
mod lower;
mod raise;

use kiln_graph::{Array, Formula, Type};
use kiln_loops::Function;
use kiln_tensor::{Dim, TensorType};
use rustc_hash::FxHashMap;

pub(crate) use lower::lower;
pub(crate) use raise::raise;

use crate::SyntaxError;
use crate::error::Source;
use crate::syntax::{Pair, Result};

/// The domain of core operators.
pub(crate) const DOMAIN: &str = "kiln";
/// The attribute with the formulas of a kernel of several stages.
pub(crate) const STAGES: &str = "stages";
/// The attribute with the function of a routine.
pub(crate) const LOOPS: &str = "loops";

/// The attributes with the graphs of an `If`.
const BRANCHES: [&str; 2] = ["then_branch", "else_branch"];

/// Reads a dim without index variables, such as `2*n + div(m, 4)`.
pub fn parse_dim(text: &str) -> Result<Dim, SyntaxError> {
    dim::read_whole(text).map_err(|fault| Source::new(text).explain(fault))
}

/// Reads a formula, in which `$0`, `$1`... are arrays of the types in `slots`.
pub fn parse_formula(text: &str, slots: &[TensorType]) -> Result<Formula, SyntaxError> {
    let arrays: Vec<Array> = slots.iter().enumerate().map(|(slot, ty)| Array::new(slot, ty.clone())).collect();
    formula::read(text, &arrays).map_err(|fault| Source::new(text).explain(fault))
}

/// Reads a function of the loop IR, without verifying it.
pub fn parse_loops(text: &str) -> Result<Function, SyntaxError> {
    loops::read(text).map_err(|fault| Source::new(text).explain(fault))
}

/// The expressions in the types of a text, by the names of the symbols that stand in for them.
#[derive(Default)]
pub(crate) struct Expressions {
    dims: FxHashMap<String, Dim>,
    /// The greatest number of an anonymous symbol so far, if the text spells any out, as in `'?3'`.
    last_anonymous: Option<u64>,
}

impl Expressions {
    /// What the name of a stand-in begins with. The text of the expression follows.
    const MARK: &str = "\0=";

    pub fn new(text: &str) -> Expressions {
        let numbers = text.split("'?").skip(1).filter_map(|rest| rest.split_once('\'')?.0.parse::<u32>().ok());
        Expressions { dims: FxHashMap::default(), last_anonymous: numbers.max().map(u64::from) }
    }

    fn stand_in(expression: impl std::fmt::Display) -> String {
        format!("{}{expression}", Self::MARK)
    }

    /// The text of the expression that a symbol stands in for, if it does.
    pub fn text_of(symbol: &str) -> Option<&str> {
        symbol.strip_prefix(Self::MARK)
    }

    /// Reads an expression, and gives the name of its stand-in.
    pub fn add(&mut self, pair: &Pair) -> Result<String> {
        let name = Self::stand_in(pair.as_str());
        self.dims.insert(name.clone(), dim::Variables::default().dim(pair, 0)?);
        Ok(name)
    }

    /// A stand-in for the size `?`, where the symbol that import would invent could be one that the text spells out.
    pub fn anonymous(&mut self) -> Option<String> {
        let number = self.last_anonymous.as_mut()?;
        *number += 1;
        let symbol = Dim::symbol(&format!("?{number}"));
        let name = Self::stand_in(&symbol);
        self.dims.insert(name.clone(), symbol);
        Some(name)
    }

    fn expand(&self, size: &Dim) -> Dim {
        size.as_symbol().and_then(|symbol| self.dims.get(&*symbol.name)).unwrap_or(size).clone()
    }
}

/// A type with each size changed.
fn map_sizes(ty: &Type, change: &impl Fn(&Dim) -> Dim) -> Type {
    match ty {
        Type::Tensor(tensor) => TensorType { shape: tensor.shape.iter().map(change).collect(), ..*tensor }.into(),
        Type::Sequence(item) => Type::Sequence(map_sizes(item, change).into()),
        Type::Optional(item) => Type::Optional(map_sizes(item, change).into()),
        Type::Map(key, value) => Type::Map(*key, map_sizes(value, change).into()),
        Type::Unknown | Type::Unranked(_) => ty.clone(),
    }
}
