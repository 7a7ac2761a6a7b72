//! The code that takes the state into a run and out of it, and that resets and truncates it.

use kiln_loops::{Builder, Function, Linkage, Scalar, Val};
use kiln_runtime::Status;
use kiln_tensor::{Dim, Symbol};

use super::cache;
use crate::host::failure::{Messages, NUMBER, plain, status};
use crate::host::layout::capacity;
use crate::host::memory;
use crate::host::plan::{Cell, Held, Plan};
use crate::host::steps::{Emitter, Place};

const RESET: &str = "host.reset";
const TRUNCATE: &str = "host.truncate";

/// The words of a context that follow its cells: whether a run has left a state, and then the sizes of that.
#[derive(Clone, Copy)]
struct Words<'a, 'b> {
    plan: &'a Plan,
    start: Val<'b>,
}

impl<'a, 'b> Words<'a, 'b> {
    fn of(plan: &'a Plan, context: Val<'b>) -> Words<'a, 'b> {
        Words { plan, start: Cell(plan.cells).of(context) }
    }

    fn bytes(plan: &Plan) -> usize {
        if plan.held.is_empty() { 0 } else { (1 + plan.state.sizes.len()) * Scalar::I64.size() }
    }

    fn has_run(self) -> Val<'b> {
        self.start.load(Scalar::I64).ne(0)
    }

    /// The address of a size.
    fn size(self, symbol: &Symbol) -> Val<'b> {
        self.start.element(Scalar::I64, 1 + self.plan.state.sizes.get_index_of(symbol).expect("it is the state's"))
    }
}

/// The offset in a context after its cells and what it knows of its state.
pub fn end_of_words(plan: &Plan) -> usize {
    Cell(plan.cells).offset() + Words::bytes(plan)
}

/// The functions that the state of a plan needs.
pub fn functions(plan: &Plan, messages: &Messages) -> Vec<Function> {
    let reset = (!plan.held.is_empty()).then(|| reset(plan));
    let copy = (!plan.state.caches.is_empty()).then(cache::copy_function);
    let truncate = plan.state.can_truncate().then(|| truncate(plan, messages));
    [reset, copy, truncate].into_iter().flatten().collect()
}

/// Takes the state of a context back to its start.
pub fn call_reset(context: Val) {
    context.builder().call_void(RESET, &[context]);
}

/// Cuts the caches of a context to a length, and gives the status.
pub fn call_truncate<'b>(context: Val<'b>, length: Val<'b>) -> Val<'b> {
    context.builder().call(TRUNCATE, &[context, length], Scalar::I32)
}

/// `(context)`
fn reset(plan: &Plan) -> Function {
    Builder::function(RESET, Linkage::Internal, |b| {
        memory::clear(Words::of(plan, b.param(Scalar::Ptr)).start, b.index(Words::bytes(plan)));
        None
    })
}

/// `(context, length) -> status`
fn truncate(plan: &Plan, messages: &Messages) -> Function {
    Builder::function(TRUNCATE, Linkage::Internal, |b| {
        let (context, length) = (b.param(Scalar::Ptr), b.param(Scalar::I64));
        b.when(context.eq(0), || b.ret(Some(status(b, Status::Argument))));
        let lengths = || plan.state.caches.iter().map(|cache| Words::of(plan, context).size(&cache.length));
        let held = lengths().map(|word| word.load(Scalar::I64)).reduce(Val::min).expect("there is a cache");
        let text = format!("the state has the length {NUMBER}, so it cannot be cut to {NUMBER}");
        messages.require(context, length.ge(0) & length.le(held), Status::Shape, &text, &[held, length]);
        lengths().for_each(|word| word.store(length));
        Some(status(b, Status::Ok))
    })
}

impl<'a, 'b> Emitter<'a, 'b> {
    /// Binds the sizes of the state, or checks them against the inputs that have bound them. A `supposed` length stands
    /// in for the state's own, unless it is negative.
    pub fn read_state(&mut self, supposed: Val<'b>) {
        for (symbol, size) in &self.plan.state.sizes {
            let held = self.words().size(symbol).load(Scalar::I64);
            let held = if size.is_length { supposed.lt(0).select(held, supposed) } else { held };
            let Some(input) = &size.shared_with else {
                self.indices.bind_symbol(symbol.clone(), held);
                continue;
            };
            let given = self.indices.value(&symbol.clone().into());
            let fits = if size.is_length { given.eq(held) } else { given.eq(held) | !self.words().has_run() };
            let text = format!("{} is {NUMBER} in input {input:?}, but {NUMBER} in the state", plain(symbol));
            self.require(fits, Status::Shape, &text, &[given, held]);
        }
        (0..self.plan.state.caches.len()).for_each(|number| self.open_cache(number));
    }

    /// Gives the state touched memory for what it is before a run and after it, as far as that is known.
    pub fn reserve_state(&mut self) {
        let state = &self.plan.state;
        let growing = state.sizes.iter().filter(|(_, size)| size.is_length && size.is_foreseen);
        let longest = |symbol: &Symbol, next: &Dim| self.indices.value(&next.maximum(symbol.clone())).min(Dim::LIMIT);
        let longest: Vec<_> = growing.map(|(symbol, size)| (symbol.clone(), longest(symbol, &size.next))).collect();
        longest.into_iter().for_each(|(symbol, size)| self.indices.bind_symbol(symbol, size));

        for (number, cache) in state.caches.iter().enumerate() {
            self.reserve_cache(number, self.words().size(&cache.length).load(Scalar::I64));
        }
        for (held, [lasting, spare]) in self.carried() {
            let (bytes, had) = (self.bytes(&held.input.tensor.ty), capacity(lasting).load(Scalar::I64));
            memory::clear(memory::grow(self.context, lasting, bytes, had).offset(had), bytes - had);
            memory::reserve(self.context, spare, bytes);
        }
    }

    /// Says where the carried tensors lie, and where their next values go.
    pub fn place_state(&mut self) {
        for (held, [lasting, spare]) in self.carried() {
            let first = || match &held.input.default {
                Some((initializer, _)) => vec![self.table.addresses.of(self.context, initializer)],
                None => {
                    let bytes = self.bytes(&held.input.tensor.ty);
                    let zeros = memory::reserve(self.context, lasting, bytes);
                    memory::clear(zeros, bytes);
                    vec![zeros]
                }
            };
            let current = self.b.branch(self.words().has_run(), || vec![lasting.load(Scalar::Ptr)], first)[0];
            self.pointers.insert(held.input.tensor.buffer, current);
            self.places.insert(held.destination, Place::Cell(spare));
        }
    }

    /// Makes the outputs of the run the state. It changes nothing if it fails, and nothing may fail after it.
    pub fn commit_state(&self) {
        if self.plan.held.is_empty() {
            return;
        }
        let carried = self.carried();
        carried.iter().for_each(|(held, _)| _ = self.deliver(&held.next, held.destination));
        carried.iter().for_each(|&(_, [lasting, spare])| memory::swap(lasting, spare));
        (0..self.plan.state.caches.len()).for_each(|number| self.commit_cache(number));
        for (symbol, size) in &self.plan.state.sizes {
            self.words().size(symbol).store(self.indices.value(&size.next));
        }
        self.words().start.store(self.b.index(1));
    }

    /// The addresses of [`State::cells`](super::State::cells).
    pub(super) fn state_cells(&self, number: usize) -> [Val<'b>; 2] {
        self.plan.state.cells(number).map(|cell| cell.of(self.context))
    }

    /// Each carried pair, with the addresses of its cells.
    fn carried(&self) -> Vec<(&'a Held, [Val<'b>; 2])> {
        let Plan { state, held, .. } = self.plan;
        let carried = state.carried.iter().zip(state.caches.len()..);
        carried.map(|(&pair, number)| (&held[pair], self.state_cells(number))).collect()
    }

    fn words(&self) -> Words<'a, 'b> {
        Words::of(self.plan, self.context)
    }
}
