//! Sizes that come from the elements of tensors.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use kiln_tensor::{DType, Dim, Symbol};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::bounds::is_signed;
use super::{Builder, Result, ensure};
use crate::limits::{Excess, MAX_ENTRIES};
use crate::{Array, Expr, Graph, Node, Op};

/// The symbols of the graph being built.
#[derive(Default)]
pub(super) struct Symbols {
    /// The names in use.
    taken: FxHashSet<Arc<str>>,
    /// The symbol bound to each expression, signed or not.
    bound: IndexMap<(Expr, bool), Symbol, FxBuildHasher>,
    /// The pairs of sizes of which the first is already required to broadcast to the second.
    pub(super) broadcasts: IndexSet<(Dim, Dim), FxBuildHasher>,
}

impl Symbols {
    pub(super) fn of(graph: &Graph) -> Symbols {
        let types = graph.nodes().flat_map(|(id, _)| graph.results(id)).filter_map(|value| graph[value].ty.as_tensor());
        let symbols = types.flat_map(|ty| ty.shape.iter()).flat_map(Dim::symbols);
        let bound =
            graph.nodes().filter_map(|(_, node)| if let Op::Size(s) = &node.op { Some(s.clone()) } else { None });
        Symbols { taken: symbols.chain(bound).map(|symbol| symbol.name).collect(), ..Symbols::default() }
    }

    /// How much it holds besides names.
    pub(super) fn mark(&self) -> [usize; 2] {
        [self.bound.len(), self.broadcasts.len()]
    }

    /// Goes back to a mark, except that names stay in use.
    pub(super) fn restore(&mut self, [bound, broadcasts]: [usize; 2]) {
        self.bound.truncate(bound);
        self.broadcasts.truncate(broadcasts);
    }
}

/// Checks that the list called `what` is short enough to take apart.
pub(super) fn check_entries(length: usize, what: &str) -> Result<(), Excess> {
    if length <= MAX_ENTRIES { Ok(()) } else { Err(Excess::Entries { what: what.into(), length }) }
}

impl Builder<'_> {
    /// A symbol unlike any other.
    pub fn fresh_symbol(&mut self, signed: bool) -> Symbol {
        let mut number = self.symbols.taken.len();
        loop {
            let symbol = Symbol { name: format!("?s{number}").into(), signed };
            if self.symbols.taken.insert(symbol.name.clone()) {
                return symbol;
            }
            number += 1;
        }
    }

    /// The value of an integer expression without index variables. If it is not known, it is a run-time symbol, whose
    /// magnitude saturates at [`Dim::LIMIT`].
    pub fn integer(&mut self, value: &Expr) -> Result<Dim> {
        let value = value.cast(DType::I64);
        self.known(&value).map_or_else(|| self.bind(value, true), Ok)
    }

    /// Like [`Builder::integer`], but 0 where that would be negative.
    pub fn size(&mut self, value: &Expr) -> Result<Dim> {
        let value = value.cast(DType::I64);
        self.known(&value.max(0)).filter(|size| !is_signed(size)).map_or_else(|| self.bind(value, false), Ok)
    }

    /// Like [`Builder::size`], but a negative value is an error, which `problem` describes.
    pub fn checked_size(&mut self, value: &Expr, problem: &str) -> Result<Dim> {
        let signed = self.integer(value)?;
        self.require_at_most(0, signed, problem)?;
        self.size(value)
    }

    /// The elements of the operand called `what`, a short list of integers whose length is known.
    pub fn elements(&mut self, list: &Array, what: &str) -> Result<Vec<Expr>> {
        ensure!(list.dtype().is_integer() && list.rank() <= 1, "{what} must be a list of integers, not {}", list.ty());
        let length = list.shape().count().as_usize();
        let length = length.ok_or_else(|| self.needs_constant(list, &format!("the length of {what}")))?;
        check_entries(length, what)?;
        Ok((0..length).map(|offset| list.at(&list.shape().index(&offset.into())).cast(DType::I64)).collect())
    }

    /// The element of the operand called `what`, which must have exactly one.
    pub fn only_element(&mut self, array: &Array, what: &str) -> Result<Expr> {
        self.require_equal(array.shape().count(), 1, format_args!("{what} must have one element"))?;
        Ok(array.at(&vec![Dim::ZERO; array.rank()]))
    }

    /// The entries of a list of integers, each as by [`Builder::integer`].
    pub fn integers(&mut self, list: &Array, what: &str) -> Result<Vec<Dim>> {
        self.elements(list, what)?.iter().map(|element| self.integer(element)).collect()
    }

    /// The entries of a list of sizes. A negative one is an error.
    pub fn sizes(&mut self, list: &Array, what: &str) -> Result<Vec<Dim>> {
        let problem = format!("an entry of {what} is negative");
        self.elements(list, what)?.iter().map(|element| self.checked_size(element, &problem)).collect()
    }

    /// A run-time symbol for an `int64`, unless it is a constant.
    pub(super) fn bind(&mut self, value: Expr, signed: bool) -> Result<Dim> {
        let key = (self.source(value), signed);
        if let Some(symbol) = self.symbols.bound.get(&key) {
            return Ok(symbol.clone().into());
        }
        let operand = self.scalar(key.0.clone())?;
        if let Some(constant) = self.known(&operand.at(&[])).filter(|value| value.as_i64().is_some()) {
            return Ok(if signed { constant } else { constant.maximum(0) });
        }
        let symbol = self.fresh_symbol(signed);
        self.add(Node::new(Op::Size(symbol.clone()), [operand.value()]), []);
        self.symbols.bound.insert(key, symbol.clone());
        Ok(symbol.into())
    }

    /// The same value with each load traced back through views, so that copies of one number share a symbol.
    fn source(&self, value: Expr) -> Expr {
        let copied = |load: &Expr| {
            let (array, index) = load.as_load()?;
            let element = self.graph[self.graph.producer(array.value())].formula()?.at(index);
            element.as_load().is_some().then_some(element)
        };
        value.replace_loads(|array, index| std::iter::successors(Some(array.at(index)), copied).last())
    }
}
