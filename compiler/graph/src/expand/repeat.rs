//! Loops.
//!
//! The body is first expanded for the shapes of the initial values. Each size that it changes becomes a symbol, and it
//! is expanded again, until it gives back what it takes.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use kiln_tensor::{DType, Dim, Shape, Symbol, TensorType};
use rustc_hash::FxHashSet;

use super::container::Form;
use super::sequence::Packed;
use super::{Builder, OpError, Result, Sequence, ensure};
use crate::{Array, Expr, Loop, Node, Op, Value};

/// What one iteration of a loop gives.
#[derive(Default)]
pub struct Iteration {
    /// Whether another may follow; `None` for always.
    pub again: Option<Expr>,
    /// The values for the next iteration.
    pub carried: Vec<Value>,
    /// Tensors to stack along a new first axis.
    pub items: Vec<Array>,
    /// Sequences to join to those of the earlier iterations, which unlike carried ones are not copied each time.
    pub appended: Vec<Sequence>,
}

/// What a loop gives.
pub struct Repeated {
    /// The last carried values.
    pub carried: Vec<Value>,
    /// The stacks of items.
    pub stacks: Vec<Array>,
    /// The sequences of all that was appended.
    pub joined: Vec<Sequence>,
}

/// What the body is assumed to take in every iteration.
#[derive(Clone, PartialEq)]
struct Assumption {
    conditional: bool,
    forms: Vec<Form>,
    /// For each axis of each carried tensor, its size unless that varies.
    sizes: Vec<Vec<Option<Dim>>>,
}

/// One expansion of the body, not yet cut out.
struct Attempt {
    /// The symbols that stand for the varying sizes.
    varying: Vec<Symbol>,
    current: Vec<Array>,
    again: Expr,
    forms: Vec<Form>,
    next: Vec<Array>,
    items: Vec<Array>,
    appended: Vec<Packed>,
    /// Which of the values that the body gave were optionals.
    optional: Vec<bool>,
}

impl Builder<'_> {
    /// Runs `body(number, carried)` at most `trips` times: if `start` holds, and then for as long as the body says.
    pub fn repeat(
        &mut self,
        trips: Dim,
        start: Option<Expr>,
        initial: &[Value],
        body: impl Fn(&mut Builder, Dim, &[Value]) -> Result<Iteration>,
    ) -> Result<Repeated> {
        let start = start.unwrap_or_else(always);
        let conditional = self.condition(&start)?;
        if trips == 1 && !conditional {
            let Iteration { carried, items, appended, .. } = body(self, Dim::ZERO, initial)?;
            let stack = |item: &Array| self.reshape(item, [&[Dim::ONE], &item.shape()[..]].concat());
            return Ok(Repeated { carried, stacks: items.iter().map(stack).try_collect()?, joined: appended });
        }
        let (forms, mut operands) = self.flatten_all(initial)?;
        let sizes = operands.iter().map(|array| array.shape().iter().cloned().map(Some).collect()).collect();
        let mut assumed = Assumption { conditional, forms, sizes };
        let (iteration, mark) = (self.fresh_symbol(false), self.mark());
        let (attempt, inner) = loop {
            let numbered = |b: &mut Builder, carried: &[Value]| body(b, iteration.clone().into(), carried);
            let attempt = self.search(|b| b.attempt(&assumed, &operands, numbered), OpError::is_misfit)?;
            let mut inner = self.symbols_since(&mark);
            inner.extend(attempt.varying.iter().chain([&iteration]).cloned());
            let weaker = self.weaken(&assumed, &attempt, &inner)?;
            if weaker == assumed {
                break (attempt, inner);
            }
            assumed = weaker;
            self.undo(&mark);
        };

        let mut outputs = Vec::from_iter(assumed.conditional.then(|| self.scalar(attempt.again)).transpose()?);
        for (next, sizes) in attempt.next.iter().zip(&assumed.sizes) {
            let shape: Shape = sizes.iter().zip(next.shape().iter()).map(|(a, b)| a.as_ref().unwrap_or(b)).collect();
            outputs.push(self.reshape(next, shape)?);
        }
        outputs.extend(attempt.items.iter().cloned());
        for packed in &attempt.appended {
            outputs.extend(packed.to_vectors(self)?);
        }
        let mut captures = IndexSet::new();
        let body = self.cut(&mark, &outputs, &mut captures);

        let mut sizes = attempt.varying;
        let mut types = self.carried_types(&operands, &assumed, &mut sizes);
        let count = if assumed.conditional { self.varying_size(&mut sizes) } else { trips.clone() };
        types.extend(self.stack_types(&attempt.items, count, &inner, &mut sizes)?);
        let vectors = &outputs[outputs.len() - 2 * attempt.appended.len()..];
        types.extend(vectors.iter().map(|vector| TensorType::new(vector.dtype(), [self.varying_size(&mut sizes)])));
        if assumed.conditional {
            operands.insert(0, self.scalar(start)?);
            types.insert(0, operands[0].ty().clone());
        }
        let op = Loop { body, trips, conditional: assumed.conditional, iteration, sizes };
        let mut results = self.add_control(Op::Loop(op.into()), &operands, captures, types);
        let mut stacks = results.split_off(operands.len());
        let vectors = stacks.split_off(attempt.items.len()).into_iter().tuples();
        let join = |(mut packed, (elements, shapes)): (Packed, _)| {
            packed.items.forget_sizes(&inner);
            Packed::from_vectors(self, [elements, shapes], packed.items).map(Sequence::Packed)
        };
        let joined = attempt.appended.into_iter().zip(vectors).map(join).try_collect()?;
        let last = self.assemble_all(&assumed.forms, &results[usize::from(assumed.conditional)..]);
        let carried = last.into_iter().zip(attempt.optional).map(|(value, optional)| self.coerce(value, optional));
        Ok(Repeated { carried: carried.try_collect()?, stacks, joined })
    }

    /// Whether a condition has to be tested at run time.
    fn condition(&mut self, condition: &Expr) -> Result<bool> {
        ensure!(condition.dtype() == DType::Bool, "the condition must be bool, not {}", condition.dtype());
        Ok(self.truth(condition) != Some(true))
    }

    fn attempt(
        &mut self,
        assumed: &Assumption,
        initial: &[Array],
        body: impl Fn(&mut Builder, &[Value]) -> Result<Iteration>,
    ) -> Result<Attempt> {
        let mut varying = Vec::new();
        let types = self.carried_types(initial, assumed, &mut varying);
        let mut input = |ty| self.add_array(Node::new(Op::Input { default: None }, []), ty);
        if assumed.conditional {
            input(TensorType::new(DType::Bool, []));
        }
        let current = types.into_iter().map(input).collect_vec();
        let values = self.assemble_all(&assumed.forms, &current);
        let Iteration { again, carried, items, appended } = body(self, &values)?;
        let appended = appended.iter().map(|sequence| sequence.pack(self)).try_collect()?;
        ensure!(
            carried.len() == values.len(),
            "the body takes {} values and gives back {}",
            values.len(),
            carried.len()
        );

        let optional = carried.iter().map(|&value| self.is_optional(value)).collect();
        let coerced = carried.into_iter().zip(&assumed.forms).map(|(value, form)| self.coerce(value, form.optional));
        let coerced: Vec<Value> = coerced.try_collect()?;
        let (forms, next) = self.flatten_all(&coerced)?;
        Ok(Attempt { varying, current, again: again.unwrap_or_else(always), forms, next, items, appended, optional })
    }

    /// What of an assumption still holds after an iteration.
    fn weaken(&mut self, assumed: &Assumption, attempt: &Attempt, inner: &FxHashSet<Symbol>) -> Result<Assumption> {
        let mut forms: Vec<Form> = assumed.forms.iter().zip(&attempt.forms).map(|(a, b)| a.join(b)).try_collect()?;
        forms.iter_mut().for_each(|form| form.forget_sizes(inner));
        let mut sizes = assumed.sizes.clone();
        for ((current, next), sizes) in attempt.current.iter().zip(&attempt.next).zip(&mut sizes) {
            let is_alike = current.dtype() == next.dtype() && current.rank() == next.rank();
            ensure!(is_alike, "the body takes {} and gives back {}", current.ty(), next.ty());
            for (size, next) in sizes.iter_mut().zip(next.shape().iter()) {
                size.take_if(|size| !self.proves_equal(size, next));
            }
        }
        Ok(Assumption { conditional: self.condition(&attempt.again)? || assumed.conditional, forms, sizes })
    }

    /// The types of the carried tensors, with a new one of `symbols` for each size that varies.
    fn carried_types(&mut self, initial: &[Array], assumed: &Assumption, symbols: &mut Vec<Symbol>) -> Vec<TensorType> {
        let ty = |(array, sizes): (&Array, &Vec<Option<Dim>>)| {
            let sizes = sizes.iter().map(|size| size.clone().unwrap_or_else(|| self.varying_size(symbols)));
            TensorType::new(array.dtype(), sizes.collect_vec())
        };
        initial.iter().zip(&assumed.sizes).map(ty).collect()
    }

    /// The types of stacks, with a new one of `symbols` for each size that mentions an `inner` one.
    fn stack_types(
        &mut self,
        items: &[Array],
        count: Dim,
        inner: &FxHashSet<Symbol>,
        symbols: &mut Vec<Symbol>,
    ) -> Result<Vec<TensorType>> {
        let mut renamed: IndexMap<Dim, Dim> = IndexMap::new();
        let ty = |item: &Array| {
            let outside = |size: &Dim| match size.symbols().iter().any(|symbol| inner.contains(symbol)) {
                true => renamed.entry(size.clone()).or_insert_with(|| self.varying_size(symbols)).clone(),
                false => size.clone(),
            };
            let shape: Shape = [count.clone()].into_iter().chain(item.shape().iter().map(outside)).collect();
            self.check_shape(&shape).map(|()| TensorType::new(item.dtype(), shape))
        };
        items.iter().map(ty).collect()
    }

    fn varying_size(&mut self, symbols: &mut Vec<Symbol>) -> Dim {
        let symbol = self.fresh_symbol(false);
        symbols.push(symbol.clone());
        symbol.into()
    }
}

fn always() -> Expr {
    Expr::int(DType::Bool, 1)
}
