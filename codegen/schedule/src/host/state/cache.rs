//! Tensors that grow in place, and the code that gives them room.

use std::cmp::Reverse;

use indexmap::IndexMap;
use itertools::Itertools;
use kiln_graph::{Formula, Graph, Routine};
use kiln_loops::{Builder, Function, Linkage, Scalar, Val};
use kiln_tensor::{Dim, Symbol, TensorType};
use rustc_hash::FxHashSet;

use super::appends::Append;
use super::pairs::Pair;
use crate::host::layout::capacity;
use crate::host::memory;
use crate::host::steps::Emitter;

const COPY_RUNS: &str = "host.copy_runs";

/// Tensors that grow in step. They lie one after another in one block of memory, whose size decides their capacity.
#[derive(Clone)]
pub struct Cache {
    /// The number of entries along the growing axes before a run.
    pub length: Symbol,
    /// The number after it.
    pub next: Dim,
    /// [`Append::first_replaced`], and the symbol that it binds.
    pub first_replaced: Option<(Formula, Symbol)>,
    /// How many entries there is room for, before and after a run.
    pub capacities: [Symbol; 2],
    /// Those with the widest elements come first, so that all are aligned.
    pub members: Vec<Member>,
}

/// A tensor of a cache, seen as runs of entries: one run for each index of the axes before the growing one.
#[derive(Clone)]
pub struct Member {
    /// Its position among the pairs.
    pub pair: usize,
    pub axis: usize,
    runs: Dim,
    /// The bytes of one entry of one run.
    entry_bytes: Dim,
}

/// The caches of the pairs that append.
pub fn group(graph: &Graph, pairs: &[Pair], appends: Vec<Option<Append>>) -> Vec<Cache> {
    let mut groups: IndexMap<_, Vec<Member>> = IndexMap::new();
    for (position, (pair, append)) in pairs.iter().zip(appends).enumerate() {
        let Some(Append { axis, length, first_replaced }) = append else { continue };
        let key = (length, pair.gives.shape[axis].clone(), first_replaced);
        groups.entry(key).or_default().push(Member::new(position, &pair.takes, axis));
    }
    let given = graph.inputs().filter_map(|input| graph[input].ty.as_tensor()).flat_map(|ty| ty.shape.iter());
    let bound = graph.nodes().flat_map(|(_, node)| node.op.bound_symbols()).cloned();
    let taken: FxHashSet<Symbol> = given.flat_map(Dim::symbols).chain(bound).collect();
    let unused = (0..).map(|number| Symbol::size(&format!("?c{number}"))).filter(|symbol| !taken.contains(symbol));
    let cache = |(((length, next, first_replaced), mut members), (before, after, position)): ((_, Vec<Member>), _)| {
        members.sort_by_key(|member| Reverse(pairs[member.pair].takes.dtype.size()));
        let first_replaced = Option::zip(first_replaced, Some(position));
        Cache { length, next, first_replaced, capacities: [before, after], members }
    };
    groups.into_iter().zip(unused.tuples()).map(cache).collect()
}

impl Cache {
    /// How many entries a run leaves as they are.
    pub fn kept(&self) -> Dim {
        let length = Dim::from(self.length.clone());
        self.first_replaced.iter().fold(length, |length, (_, position)| length.minimum(position.clone()))
    }

    /// The bytes of one entry in all its tensors, or 1 if they have none.
    fn entry_bytes(&self) -> Dim {
        self.members.iter().map(Member::bytes_in_all_runs).sum::<Dim>().maximum(1)
    }

    /// Takes the new entries of a member, and gives the member as it is stored after the run. The planner has put the
    /// old entries in that result already.
    pub fn writer(&self, member: &Member) -> Routine {
        let in_bytes = |entries: Dim| entries * &member.entry_bytes;
        let lengths = [self.kept(), &self.next - self.kept(), self.capacities[1].clone().into()].map(in_bytes);
        let dims = lengths.into_iter().chain([member.runs.clone()]).collect();
        Routine::new("append", 2, dims, |b, pointers, dims, _| {
            let (&[new, stored], &[kept, added, stride, runs]) = (pointers, dims) else { unreachable!() };
            copy_runs([stored.offset(kept), stride], [new, added], runs, added);
            b.int(Scalar::Bool, 0)
        })
    }
}

impl Member {
    fn new(pair: usize, ty: &TensorType, axis: usize) -> Member {
        let (runs, entry) = (ty.shape[..axis].iter().product(), ty.shape[axis + 1..].iter().product::<Dim>());
        Member { pair, axis, runs, entry_bytes: entry * ty.dtype.size() }
    }

    fn bytes_in_all_runs(&self) -> Dim {
        &self.runs * &self.entry_bytes
    }
}

/// A cache in the memory of a cell.
struct Block<'b> {
    capacity: Val<'b>,
    /// Where each member begins.
    starts: Vec<Val<'b>>,
}

impl<'b> Emitter<'_, 'b> {
    /// Says where a cache's inputs lie.
    pub(super) fn open_cache(&mut self, number: usize) {
        let (plan, [lasting, _]) = (self.plan, self.state_cells(number));
        let cache = &plan.state.caches[number];
        let Block { capacity, starts } = self.block(cache, lasting);
        self.indices.bind_symbol(cache.capacities[0].clone(), capacity);
        self.pointers.extend(cache.members.iter().map(|member| plan.held[member.pair].input.tensor.buffer).zip(starts));
    }

    /// Says where a cache's outputs lie: where its inputs do, unless that would lose entries or lacks room.
    pub fn extend_cache(&mut self, number: usize) {
        let (plan, [lasting, spare]) = (self.plan, self.state_cells(number));
        let cache = &plan.state.caches[number];
        let moves = self.moves(cache);
        self.b.when(moves, || {
            self.make_room(number, &cache.next);
            self.copy_to_spare(number, self.indices.value(&cache.kept()));
        });
        let Block { capacity, starts } = self.block(cache, moves.select(spare, lasting));
        self.indices.bind_symbol(cache.capacities[1].clone(), capacity);
        self.pointers.extend(cache.members.iter().map(|member| plan.held[member.pair].next.buffer).zip(starts));
    }

    /// Ends a run, in which a cache may have moved.
    pub(super) fn commit_cache(&self, number: usize) {
        let (cache, [lasting, spare]) = (&self.plan.state.caches[number], self.state_cells(number));
        self.b.when(self.moves(cache), || memory::swap(lasting, spare));
        self.b.when(self.outgrows(cache, &cache.next), || memory::release(spare));
    }

    /// Gives a cache that holds `held` entries touched memory for as many as its length stands for.
    pub(super) fn reserve_cache(&self, number: usize, held: Val<'b>) {
        let (cache, [lasting, spare]) = (&self.plan.state.caches[number], self.state_cells(number));
        let entries = cache.length.clone().into();
        self.b.when(self.outgrows(cache, &entries), || {
            memory::clear(self.make_room(number, &entries), capacity(spare).load(Scalar::I64));
            self.copy_to_spare(number, held);
            memory::swap(lasting, spare);
            memory::release(spare);
        });
    }

    fn outgrows(&self, cache: &Cache, entries: &Dim) -> Val<'b> {
        self.indices.value(entries).gt(self.indices.value(&cache.capacities[0].clone().into()))
    }

    fn moves(&self, cache: &Cache) -> Val<'b> {
        let replaced = self.indices.value(&(Dim::from(cache.length.clone()) - cache.kept()));
        self.outgrows(cache, &cache.next) | replaced.gt(0)
    }

    /// The memory of a cache's spare cell, after making it hold some entries.
    fn make_room(&self, number: usize, entries: &Dim) -> Val<'b> {
        let (cache, [lasting, spare]) = (&self.plan.state.caches[number], self.state_cells(number));
        let needed = memory::size(self.b, &self.indices, &(cache.entry_bytes() * entries));
        let ample = memory::with_headroom(lasting, needed);
        memory::reserve(self.context, spare, self.outgrows(cache, entries).select(ample, needed))
    }

    fn copy_to_spare(&self, number: usize, entries: Val<'b>) {
        let cache = &self.plan.state.caches[number];
        let [from, to] = self.state_cells(number).map(|cell| self.block(cache, cell));
        for (position, member) in cache.members.iter().enumerate() {
            let [runs, entry] = [&member.runs, &member.entry_bytes].map(|dim| self.indices.value(dim));
            let [to, from] = [&to, &from].map(|block| [block.starts[position], block.capacity * entry]);
            self.b.call_void(COPY_RUNS, &[to, from, [runs, entries * entry]].concat());
        }
    }

    fn block(&self, cache: &Cache, cell: Val<'b>) -> Block<'b> {
        let capacity = capacity(cell).load(Scalar::I64) / memory::size(self.b, &self.indices, &cache.entry_bytes());
        let starts = cache.members.iter().scan(cell.load(Scalar::Ptr), |start, member| {
            let end = start.offset(capacity * self.indices.value(&member.bytes_in_all_runs()));
            Some(std::mem::replace(start, end))
        });
        Block { capacity, starts: starts.collect() }
    }
}

/// `(to, its stride, from, its stride, runs, bytes)`
pub fn copy_function() -> Function {
    Builder::function(COPY_RUNS, Linkage::Internal, |b| {
        let [to, from] = [(); 2].map(|()| [b.param(Scalar::Ptr), b.param(Scalar::I64)]);
        copy_runs(to, from, b.param(Scalar::I64), b.param(Scalar::I64));
        None
    })
}

/// Copies the first `bytes` of some runs. Each side is an address, and the bytes from one run to the next.
fn copy_runs<'b>([to, to_stride]: [Val<'b>; 2], [from, from_stride]: [Val<'b>; 2], runs: Val<'b>, bytes: Val<'b>) {
    // There is no bound on the number of empty runs.
    to.builder().for_range(0, bytes.gt(0).select(runs, 0), 1, |run| {
        memory::copy(to.offset(run * to_stride), from.offset(run * from_stride), bytes);
    });
}
