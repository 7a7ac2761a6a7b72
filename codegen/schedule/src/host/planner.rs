//! Turns a graph of core operators into a [`Plan`].

use indexmap::IndexSet;
use itertools::{Itertools, izip};
use kiln_graph::{Fact, Graph, NodeId, Op, Value};
use kiln_runtime::abi::MAX_RANK;
use kiln_tensor::{Dim, Symbol, TensorType};
use rustc_hash::FxHashMap;

use super::ScheduleError;
use super::arena::{self, Lifetime};
use super::overwrite::overwritten;
use super::plan::{
    Buffer, Carried, Cell, Destination, Held, Home, If, Input, KernelLaunch, Loop, Output, Placed, Plan, Room, Segment,
    Stacked, Step,
};
use super::state::State;
use crate::device::DeviceKernels;
use crate::kernels::{Argument, Kernels};

type Result<T> = std::result::Result<T, ScheduleError>;

/// Plans a run of `graph`, adding its kernels and constants to `kernels`, but for those that a device takes.
pub fn plan(graph: &Graph, state: &State, kernels: &mut Kernels, device: Option<&mut DeviceKernels>) -> Result<Plan> {
    let mut planner = Planner {
        kernels,
        device,
        plan: Plan { state: state.clone(), cells: 2 * state.lasting_cells(), ..Plan::default() },
        lifetimes: Vec::new(),
        time: 0,
        symbols: FxHashMap::default(),
        holds: Vec::new(),
        merges: FxHashMap::default(),
        destinations: 0,
    };
    planner.main(graph, state)?;
    Ok(planner.finish())
}

struct Planner<'k> {
    kernels: &'k mut Kernels,
    device: Option<&'k mut DeviceKernels>,
    plan: Plan,
    /// One for each buffer.
    lifetimes: Vec<Lifetime>,
    /// Counts the nodes, at every depth.
    time: usize,
    /// The segment that opens when each symbol in scope is bound.
    symbols: FxHashMap<Symbol, usize>,
    /// The first of each pair may point at the second.
    holds: Vec<(Buffer, Buffer)>,
    /// For a result of an `If`, the buffers made in its branches that it may point at.
    merges: FxHashMap<Buffer, Vec<Buffer>>,
    destinations: usize,
}

/// One graph being planned.
struct Scope<'g> {
    graph: &'g Graph,
    buffers: Vec<Option<Buffer>>,
    steps: Vec<Step>,
    /// The facts that are not yet checked, each under one of the symbols that it lacks.
    waiting: FxHashMap<Symbol, Vec<&'g Fact>>,
    bound: Vec<Symbol>,
    /// The nodes that write into one of the state's caches.
    writers: FxHashMap<NodeId, usize>,
}

impl<'g> Scope<'g> {
    fn new(graph: &'g Graph) -> Scope<'g> {
        let buffers = vec![None; graph.value_count()];
        let (steps, waiting, bound, writers) = Default::default();
        Scope { graph, buffers, steps, waiting, bound, writers }
    }

    fn define(&mut self, values: impl IntoIterator<Item = Value>, buffers: impl IntoIterator<Item = Buffer>) {
        for (value, buffer) in values.into_iter().zip(buffers) {
            self.buffers[value.index()] = Some(buffer);
        }
    }
}

impl Planner<'_> {
    fn main(&mut self, graph: &Graph, state: &State) -> Result<()> {
        let mut scope = Scope { writers: state.writers.clone(), ..Scope::new(graph) };
        let first = self.segment();
        self.symbols.extend(state.sizes.keys().map(|symbol| (symbol.clone(), first)));
        let (mut pairs, mut fed) = (state.pairs.iter().peekable(), Vec::new());
        for (position, value) in graph.inputs().enumerate() {
            let (name, ty) = (graph[value].name.clone(), port_type(graph, value)?);
            if let Some(dim) = ty.shape.iter().find(|dim| dim.as_usize().is_none() && dim.as_symbol().is_none()) {
                return Err(ScheduleError::InputDim { name, dim: dim.clone() });
            }
            self.symbols.extend(symbols_in([&ty]).map(|symbol| (symbol, first)));
            let default = match &graph[graph.producer(value)].op {
                Op::Input { default: Some(tensor) } => Some((self.kernels.constant(tensor), tensor.shape().to_vec())),
                _ => None,
            };
            let tensor = if self.device.is_some() { self.planned(ty)? } else { self.given(ty) };
            scope.define([value], [tensor.buffer]);
            let is_fed = pairs.next_if(|pair| pair.position == position).is_some();
            if is_fed { &mut fed } else { &mut self.plan.inputs }.push(Input { name, tensor, default });
        }
        self.plan.facts = self.ready_facts(&mut scope, &graph.facts);

        let mut outputs = self.nodes(&mut scope, &[])?;
        for (input, next) in fed.into_iter().zip(outputs.split_off(outputs.len() - state.pairs.len())) {
            let destination = self.direct(next.buffer, Buffer(0));
            self.plan.held.push(Held { input, next, destination });
        }
        scope.steps.extend(state.facts.iter().cloned().map(Step::Check));
        for (port, tensor) in graph.outputs.iter().zip(outputs) {
            let shape = port_type(graph, port.value)?.shape;
            let foreseen = shape.iter().map(|dim| Ok(self.segment_of(dim)? == first)).collect::<Result<_>>()?;
            let (destination, cells) = (self.direct_on_host(tensor.buffer, Buffer(0)), [self.cell(), self.cell()]);
            self.plan.outputs.push(Output { name: port.info.name.clone(), tensor, destination, cells, foreseen });
        }
        self.plan.steps = scope.steps;
        Ok(())
    }

    /// Plans the nodes of a graph whose inputs are defined, and gives its outputs.
    fn nodes(&mut self, scope: &mut Scope, captures: &[Buffer]) -> Result<Vec<Placed>> {
        let graph = scope.graph;
        for (id, node) in graph.nodes() {
            self.time += 1;
            match &node.op {
                Op::Input { .. } | Op::Constant(_) => {}
                Op::Capture(slot) => scope.define(graph.results(id), captures.get(*slot).copied()),
                Op::Onnx(op) => return Err(ScheduleError::NotCore(op.op_type.clone())),
                Op::Kernel(_) | Op::Routine(_) => self.launch(scope, id)?,
                Op::Size(symbol) => {
                    let size = self.first_operand(scope, id)?;
                    scope.steps.push(Step::Size(symbol.clone(), size));
                    self.bind(scope, [symbol.clone()]);
                }
                Op::If(op) => self.branch(scope, id, op)?,
                Op::Loop(op) => self.repeat(scope, id, op)?,
            }
        }
        self.time += 1;
        graph.outputs.iter().map(|port| self.read(scope, port.value)).collect()
    }

    fn launch(&mut self, scope: &mut Scope, id: NodeId) -> Result<()> {
        let (graph, node) = (scope.graph, &scope.graph[id]);
        if let Op::Kernel(kernel) = &node.op
            && let [formula] = kernel.stages()
            && let Some(source) = formula.as_reshape().and_then(|array| node.inputs().nth(array.id()))
        {
            let source = self.read(scope, source)?;
            scope.define(graph.results(id), [source.buffer]);
            return Ok(());
        }
        let types: Vec<TensorType> = graph.results(id).map(|value| tensor_type(graph, value)).try_collect()?;
        let inputs = node.inputs().collect_vec();
        let overwritten = overwritten(graph, id).filter(|_| self.device.is_none());
        let cache = scope.writers.get(&id).copied();
        cache.inspect(|&cache| self.extend(scope, cache));
        let place = |ty| match overwritten {
            Some(slot) => Ok(Placed { ty, ..self.read(scope, inputs[slot])? }),
            None if cache.is_some() => Ok(self.given(ty)),
            None => self.planned(ty),
        };
        let results: Vec<Placed> = types.into_iter().map(place).try_collect()?;
        scope.define(graph.results(id), results.iter().map(|result| result.buffer));

        let (launch, device_kernel) = self.device.as_mut().and_then(|device| device.launch(graph, id)).unzip();
        let mut launch = launch.unwrap_or_else(|| self.kernels.launch(graph, id, overwritten));
        if cache.is_some() {
            // It writes only as much of its result as it reads.
            launch.bytes = tensor_type(graph, inputs[0])?.bytes() * 2;
        }
        let mut operands = vec![None; inputs.len()];
        for argument in &launch.arguments {
            match argument {
                &Argument::Operand(slot) => operands[slot] = Some(self.read(scope, inputs[slot])?),
                Argument::Size(dim) => _ = self.segment_of(dim)?,
                Argument::Result(_) | Argument::Data(_) => {}
            }
        }
        if launch.scratch != 0 {
            let device = self.device.as_ref().filter(|_| device_kernel.is_some());
            let bytes = device.map_or_else(|| launch.scratch.clone(), |device| device.scratch(&launch));
            let segment = self.segment_of(&bytes)?;
            let Segment { scratch, device_scratch, .. } = &mut self.plan.segments[segment];
            if device_kernel.is_some() { device_scratch } else { scratch }.push(bytes);
        }
        scope.steps.push(Step::Launch(self.plan.launches.len()));
        self.plan.launches.push(KernelLaunch {
            launch,
            device_kernel,
            operands,
            results,
            origins: node.origins.clone(),
        });
        Ok(())
    }

    /// Makes room for the new entries of a cache, unless that has been done.
    fn extend(&mut self, scope: &mut Scope, cache: usize) {
        let [_, capacity] = self.plan.state.caches[cache].capacities.clone();
        if !self.symbols.contains_key(&capacity) {
            scope.steps.push(Step::Extend(cache));
            self.bind(scope, [capacity]);
        }
    }

    fn branch(&mut self, scope: &mut Scope, id: NodeId, op: &kiln_graph::If) -> Result<()> {
        let graph = scope.graph;
        let condition = self.first_operand(scope, id)?;
        let captures = self.captures(scope, id)?;
        let first_inside = Buffer(self.lifetimes.len());
        let [then, otherwise] = op.branches.each_ref().map(|branch| self.subgraph(branch, &[], Vec::new(), &captures));
        let branches = [then?, otherwise?];

        let mut results = Vec::new();
        for (value, then, otherwise) in izip!(graph.results(id), &branches[0].1, &branches[1].1) {
            let (result, sources) = (self.given(tensor_type(graph, value)?), [then.buffer, otherwise.buffer]);
            self.holds.extend(sources.map(|source| (result.buffer, source)));
            self.merges.insert(result.buffer, sources.into_iter().filter(|&source| source >= first_inside).collect());
            results.push(result);
        }
        scope.define(graph.results(id), results.iter().map(|result| result.buffer));
        scope.steps.push(Step::If(If { condition, branches, results, sizes: op.sizes.clone() }.into()));
        self.bind(scope, op.sizes.iter().cloned());
        Ok(())
    }

    fn repeat(&mut self, scope: &mut Scope, id: NodeId, op: &kiln_graph::Loop) -> Result<()> {
        let (graph, node) = (scope.graph, &scope.graph[id]);
        self.segment_of(&op.trips)?;
        let initial: Vec<Placed> =
            node.operands.iter().flatten().map(|&value| self.read(scope, value)).try_collect()?;
        let captures = self.captures(scope, id)?;
        let types: Vec<TensorType> = graph.results(id).map(|value| tensor_type(graph, value)).try_collect()?;
        let (carried_types, stacked_types) = types.split_at(initial.len());
        let pair = |ty| Ok([self.room(ty, &op.sizes)?, self.room(ty, &op.sizes)?]);
        let pairs: Vec<[Room; 2]> = carried_types.iter().map(pair).collect::<Result<_>>()?;
        let stacks: Vec<Room> = stacked_types.iter().map(|ty| self.room(ty, &op.sizes)).try_collect()?;
        let current: Vec<Placed> =
            op.body.inputs().map(|value| Ok(self.given(tensor_type(&op.body, value)?))).collect::<Result<_>>()?;

        let is_bound_here = |symbol: &Symbol| op.sizes.contains(symbol);
        let varying = symbols_in(current.iter().map(|current| &current.ty)).filter(is_bound_here);
        let varying = varying.chain([op.iteration.clone()]).collect();
        let first_inside = Buffer(self.lifetimes.len());
        let (body, outputs) = self.subgraph(&op.body, &current, varying, &captures)?;
        // Every iteration may read or write these.
        let rooms = pairs.iter().flatten().chain(&stacks).filter_map(Room::buffer);
        for buffer in rooms.chain(captures).chain(initial.iter().map(|initial| initial.buffer)) {
            self.lifetimes[buffer.0].dies = self.time;
        }

        let mut outputs = outputs.into_iter();
        let mut carried = Vec::new();
        for (initial, current, rooms, ty) in izip!(initial, current, pairs, carried_types) {
            let next = outputs.next().ok_or(ScheduleError::Arity("Loop"))?;
            let (result, destination) = (self.given(ty.clone()), self.direct(next.buffer, first_inside));
            let sources = rooms.iter().filter_map(Room::buffer).chain([initial.buffer]);
            self.holds.extend(sources.map(|source| (result.buffer, source)));
            carried.push(Carried { initial, current, next, result, rooms, destination });
        }
        let mut stacked = Vec::new();
        for (item, room, ty) in izip!(outputs, stacks, stacked_types) {
            let (result, destination) = match &room {
                Room::Planned(stack) => (stack.clone(), self.direct_on_host(item.buffer, first_inside)),
                Room::Growing(_) => (self.given(ty.clone()), self.destination()),
            };
            stacked.push(Stacked { item, result, room, destination });
        }

        let results = carried.iter().map(|value| &value.result).chain(stacked.iter().map(|stack| &stack.result));
        scope.define(graph.results(id), results.map(|result| result.buffer));
        let kiln_graph::Loop { trips, conditional, iteration, sizes, .. } = op;
        let (trips, iteration, sizes, origins) =
            (trips.clone(), iteration.clone(), sizes.clone(), node.origins.clone());
        let step = Loop { trips, conditional: *conditional, iteration, sizes, body, carried, stacked, origins };
        scope.steps.push(Step::Loop(step.into()));
        self.bind(scope, symbols_in(&types).filter(is_bound_here));
        Ok(())
    }

    /// The steps and outputs of a graph that starts with `symbols` bound.
    fn subgraph(
        &mut self,
        graph: &Graph,
        inputs: &[Placed],
        symbols: Vec<Symbol>,
        captures: &[Buffer],
    ) -> Result<(Vec<Step>, Vec<Placed>)> {
        let mut scope = Scope::new(graph);
        scope.define(graph.inputs(), inputs.iter().map(|input| input.buffer));
        scope.steps = self.ready_facts(&mut scope, &graph.facts).into_iter().map(Step::Check).collect();
        self.bind(&mut scope, symbols);
        let outputs = self.nodes(&mut scope, captures)?;
        for symbol in &scope.bound {
            self.symbols.remove(symbol);
        }
        Ok((scope.steps, outputs))
    }

    /// Checks the facts and opens the segment that have waited for some symbols.
    fn bind(&mut self, scope: &mut Scope, symbols: impl IntoIterator<Item = Symbol>) {
        let symbols: IndexSet<Symbol> = symbols.into_iter().collect();
        if symbols.is_empty() {
            return;
        }
        let segment = self.segment();
        self.symbols.extend(symbols.iter().map(|symbol| (symbol.clone(), segment)));
        let woken = symbols.iter().filter_map(|symbol| scope.waiting.remove(symbol)).concat();
        let ready = self.ready_facts(scope, woken);
        scope.steps.extend(ready.into_iter().map(Step::Check).chain([Step::Open(segment)]));
        scope.bound.extend(symbols);
    }

    /// Those of `facts` that can be checked now. The others wait.
    fn ready_facts<'g>(&self, scope: &mut Scope<'g>, facts: impl IntoIterator<Item = &'g Fact>) -> Vec<Fact> {
        let mut ready = Vec::new();
        for fact in facts {
            match fact.symbols().into_iter().find(|symbol| !self.symbols.contains_key(symbol)) {
                Some(lacking) => scope.waiting.entry(lacking).or_default().push(fact),
                None => ready.push(fact.clone()),
            }
        }
        ready
    }

    /// A value, which the current step reads.
    fn read(&mut self, scope: &mut Scope, value: Value) -> Result<Placed> {
        let buffer = match (scope.buffers[value.index()], scope.graph.constant(value)) {
            (Some(buffer), _) => buffer,
            (None, Some(tensor)) => {
                let data = self.kernels.constant(tensor);
                self.buffer(Home::Data(data), Dim::ZERO)
            }
            (None, None) => return Err(ScheduleError::Undefined(scope.graph[value].name.clone())),
        };
        scope.define([value], [buffer]);
        self.lifetimes[buffer.0].dies = self.time;
        Ok(Placed { buffer, ty: tensor_type(scope.graph, value)? })
    }

    fn first_operand(&mut self, scope: &mut Scope, id: NodeId) -> Result<Buffer> {
        let operand = scope.graph[id].inputs().next().ok_or(ScheduleError::Arity("Size or If"))?;
        Ok(self.read(scope, operand)?.buffer)
    }

    fn captures(&mut self, scope: &mut Scope, id: NodeId) -> Result<Vec<Buffer>> {
        scope.graph[id].captures.iter().map(|&value| Ok(self.read(scope, value)?.buffer)).collect()
    }

    /// A new destination, which becomes the home of `buffer` if that is planned and not older than `oldest`.
    fn direct(&mut self, buffer: Buffer, oldest: Buffer) -> Destination {
        let destination = self.destination();
        let mut pending = Vec::from_iter((buffer >= oldest).then_some(buffer));
        while let Some(buffer) = pending.pop() {
            pending.extend(self.merges.remove(&buffer).into_iter().flatten());
            if let home @ Home::Arena { .. } = &mut self.plan.homes[buffer.0] {
                *home = Home::Destination(destination);
            }
        }
        destination
    }

    /// As [`Planner::direct`], for a place that a device cannot write: the caller's memory, or the middle of a buffer.
    fn direct_on_host(&mut self, buffer: Buffer, oldest: Buffer) -> Destination {
        if self.device.is_some() { self.destination() } else { self.direct(buffer, oldest) }
    }

    fn destination(&mut self) -> Destination {
        self.destinations += 1;
        Destination(self.destinations - 1)
    }

    /// Room for a result of a loop that binds `sizes`.
    fn room(&mut self, ty: &TensorType, sizes: &[Symbol]) -> Result<Room> {
        let grows = symbols_in([ty]).any(|symbol| sizes.contains(&symbol));
        Ok(if grows { Room::Growing(self.cell()) } else { Room::Planned(self.planned(ty.clone())?) })
    }

    fn planned(&mut self, ty: TensorType) -> Result<Placed> {
        // The plan is in terms of the size, but the shape has to be known too.
        ty.shape.iter().try_for_each(|dim| self.segment_of(dim).map(drop))?;
        let home = Home::Arena { segment: self.segment_of(&ty.bytes())?, slot: 0 };
        Ok(Placed { buffer: self.buffer(home, ty.bytes()), ty })
    }

    fn given(&mut self, ty: TensorType) -> Placed {
        Placed { buffer: self.buffer(Home::Given, Dim::ZERO), ty }
    }

    fn buffer(&mut self, home: Home, bytes: Dim) -> Buffer {
        self.plan.homes.push(home);
        self.lifetimes.push(Lifetime { bytes, born: self.time, dies: self.time });
        Buffer(self.lifetimes.len() - 1)
    }

    fn cell(&mut self) -> Cell {
        self.plan.cells += 1;
        Cell(self.plan.cells - 1)
    }

    fn segment(&mut self) -> usize {
        let cell = self.cell();
        self.plan.segments.push(Segment { cell, slots: Vec::new(), scratch: Vec::new(), device_scratch: Vec::new() });
        self.plan.segments.len() - 1
    }

    /// The first segment to open after the value of `dim` is known.
    fn segment_of(&self, dim: &Dim) -> Result<usize> {
        dim.symbols().into_iter().try_fold(0, |latest, symbol| match self.symbols.get(&symbol) {
            Some(&segment) => Ok(segment.max(latest)),
            None => Err(ScheduleError::Unbound(symbol)),
        })
    }

    /// Gives the planned buffers their slots.
    fn finish(mut self) -> Plan {
        for &(holder, source) in self.holds.iter().rev() {
            self.lifetimes[source.0].dies = self.lifetimes[source.0].dies.max(self.lifetimes[holder.0].dies);
        }
        let mut members: Vec<(Vec<&mut usize>, Vec<Lifetime>)> = Vec::new();
        members.resize_with(self.plan.segments.len(), Default::default);
        for (home, lifetime) in self.plan.homes.iter_mut().zip(self.lifetimes) {
            if let Home::Arena { segment, slot } = home {
                members[*segment].0.push(slot);
                members[*segment].1.push(lifetime);
            }
        }
        for (segment, (homes, lifetimes)) in self.plan.segments.iter_mut().zip(members) {
            let (slots, slot_of) = arena::assign(&lifetimes);
            segment.slots = slots;
            homes.into_iter().zip(slot_of).for_each(|(home, slot)| *home = slot);
        }
        self.plan
    }
}

impl Room {
    fn buffer(&self) -> Option<Buffer> {
        if let Room::Planned(room) = self { Some(room.buffer) } else { None }
    }
}

fn symbols_in<'t>(types: impl IntoIterator<Item = &'t TensorType>) -> impl Iterator<Item = Symbol> {
    types.into_iter().flat_map(|ty| ty.shape.iter()).flat_map(Dim::symbols)
}

fn tensor_type(graph: &Graph, value: Value) -> Result<TensorType> {
    let info = &graph[value];
    let ty = info.ty.as_tensor().filter(|ty| ty.dtype.is_computable());
    let ty = ty.ok_or_else(|| ScheduleError::NotATensor { name: info.name.clone(), ty: info.ty.clone() })?;
    // The product of the constant dims must not wrap in `Dim`'s own arithmetic.
    let least = ty.shape.iter().filter_map(Dim::as_i64).fold(1i64, |count, size| count.saturating_mul(size.max(1)));
    if least > Dim::LIMIT {
        return Err(ScheduleError::TooLarge { name: info.name.clone(), ty: ty.clone() });
    }
    Ok(ty.clone())
}

fn port_type(graph: &Graph, value: Value) -> Result<TensorType> {
    let ty = tensor_type(graph, value)?;
    if ty.shape.len() > MAX_RANK { Err(ScheduleError::Rank(graph[value].name.clone())) } else { Ok(ty) }
}
