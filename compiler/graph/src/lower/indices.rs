//! Dims as loop IR values.

use itertools::Itertools;
use kiln_loops::{Builder, Scalar, Val};
use kiln_tensor::{Atom, Dim, Symbol, Var};

/// The values of the symbols and variables in scope.
#[derive(Clone)]
pub struct Indices<'b> {
    builder: &'b Builder,
    symbols: Vec<(Symbol, Val<'b>)>,
    vars: Vec<Binding<'b>>,
    /// The variables whose vectors begin at multiples of their lanes.
    pub(super) aligned: Vec<u64>,
}

/// A variable's value is `base + delta`, plus the lane's number if it has several lanes. The constant is kept apart so
/// that unrolled copies share their address arithmetic.
#[derive(Clone)]
struct Binding<'b> {
    var: Var,
    base: Val<'b>,
    delta: i64,
    lanes: usize,
}

/// How a dim differs between the lanes of a vector.
#[derive(Clone, PartialEq)]
pub(super) enum Spread {
    Uniform,
    Strided(Dim),
    Irregular,
}

impl<'b> Indices<'b> {
    /// An empty scope.
    pub fn new(builder: &'b Builder) -> Indices<'b> {
        Indices { builder, symbols: Vec::new(), vars: Vec::new(), aligned: Vec::new() }
    }

    /// Gives a symbol its `I64` value.
    pub fn bind_symbol(&mut self, symbol: Symbol, value: Val<'b>) {
        self.symbols.push((symbol, value));
    }

    /// Gives a variable its `I64` value, which may differ between lanes.
    pub fn bind(&mut self, var: &Var, value: Val<'b>) {
        self.bind_strip(var, value, 0, 1);
    }

    /// Gives a variable `lanes` consecutive values from `base + delta`.
    pub(super) fn bind_strip(&mut self, var: &Var, base: Val<'b>, delta: i64, lanes: usize) {
        let (base, delta) = base.as_int().map_or((base, delta), |known| (self.builder.index(0), known + delta));
        self.vars.retain(|binding| binding.var.id != var.id);
        self.vars.push(Binding { var: var.clone(), base, delta, lanes });
    }

    /// The `I64` value of a dim.
    ///
    /// # Panics
    /// If it mentions something unbound, which a verified graph never does.
    pub fn value(&self, dim: &Dim) -> Val<'b> {
        self.evaluate(dim, true)
    }

    /// The value in the first lane, as a run-time part and a constant.
    pub(super) fn first_lane(&self, dim: &Dim) -> (Val<'b>, i64) {
        self.split(dim, false)
    }

    pub(super) fn spread(&self, dim: &Dim) -> Spread {
        let varies = |binding: &&Binding| binding.lanes.max(binding.base.lanes()) > 1 && dim.depends_on(&binding.var);
        match self.vars.iter().filter(varies).collect::<Vec<_>>()[..] {
            [] => Spread::Uniform,
            [strip] if strip.lanes > 1 => dim.stride(&strip.var).map_or(Spread::Irregular, Spread::Strided),
            _ => Spread::Irregular,
        }
    }

    /// If a dim stays the same for groups of lanes and steps evenly between them, the size of a group and the step.
    pub(super) fn grouping(&self, dim: &Dim) -> Option<(usize, usize)> {
        let varying = dim.terms().iter().filter(|&term| self.spread(&term.clone().into()) != Spread::Uniform);
        let term = varying.exactly_one().ok()?;
        let [Atom::Div(dividend, size)] = &term.factors[..] else { return None };
        let (strip, size) = (self.binding(dividend.as_var()?), size.as_usize()?);
        let is_even = self.aligned.contains(&strip.var.id)
            && strip.base.lanes() == 1
            && (strip.lanes.is_multiple_of(size) || size.is_multiple_of(strip.lanes));
        is_even.then_some((size, usize::try_from(term.coefficient).ok()?))
    }

    fn evaluate(&self, dim: &Dim, all_lanes: bool) -> Val<'b> {
        let (varying, constant) = self.split(dim, all_lanes);
        varying + constant
    }

    fn split(&self, dim: &Dim, all_lanes: bool) -> (Val<'b>, i64) {
        let (mut varying, mut constant) = (self.builder.index(0), dim.constant_term());
        for term in dim.terms() {
            let product = if let [Atom::Var(var)] = &term.factors[..] {
                let binding = self.binding(var);
                constant = constant.wrapping_add(binding.delta.wrapping_mul(term.coefficient));
                binding.base + self.lane_numbers(binding, all_lanes)
            } else {
                term.factors.iter().fold(self.builder.index(1), |product, atom| product * self.atom(atom, all_lanes))
            };
            varying = varying + product * term.coefficient;
        }
        (varying, constant)
    }

    fn atom(&self, atom: &Atom, all_lanes: bool) -> Val<'b> {
        let value = |dim| self.evaluate(dim, all_lanes);
        match atom {
            Atom::Symbol(symbol) => {
                let found = self.symbols.iter().rfind(|(bound, _)| bound == symbol);
                found.unwrap_or_else(|| panic!("the symbol {symbol} is not bound")).1
            }
            Atom::Var(var) => {
                let binding = self.binding(var);
                binding.base + binding.delta + self.lane_numbers(binding, all_lanes)
            }
            Atom::Broadcast(sizes) => {
                sizes.iter().map(value).fold(self.builder.index(1), |so_far, size| size.eq(1).select(so_far, size))
            }
            Atom::Min(a, b) => value(a).min(value(b)),
            Atom::Max(a, b) => value(a).max(value(b)),
            Atom::Div(a, b) => div_floor(value(a), value(b), [a.interval(), b.interval()]),
        }
    }

    fn binding(&self, var: &Var) -> &Binding<'b> {
        let found = self.vars.iter().find(|binding| binding.var.id == var.id);
        found.unwrap_or_else(|| panic!("the variable {var} is not bound"))
    }

    fn lane_numbers(&self, binding: &Binding, all_lanes: bool) -> Val<'b> {
        self.builder.lane_index(Scalar::I64.x(if all_lanes { binding.lanes } else { 1 }))
    }
}

/// Divides in the cheapest type that the operands' intervals allow.
fn div_floor<'b>(a: Val<'b>, b: Val<'b>, intervals: [(i128, i128); 2]) -> Val<'b> {
    if let (Some(a_known), Some(b_known)) = (a.as_int(), b.as_int()) {
        return a.like(Dim::from(a_known).div_floor(b_known).constant_term());
    }
    if intervals.iter().all(|&(low, _)| low >= 0) {
        let small = intervals.iter().all(|&(_, high)| high <= u32::MAX.into());
        let unsigned = if small { Scalar::U32 } else { Scalar::U64 };
        return (a.cast(unsigned) / b.cast(unsigned)).cast(Scalar::I64);
    }
    let remainder = a % b;
    a / b - (remainder.ne(0) & (remainder ^ b).lt(0)).cast(Scalar::I64)
}
