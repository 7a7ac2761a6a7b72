//! Chooses a schedule for each kernel and writes its function.

mod blocks;
mod frame;
mod gpu;
mod interior;
mod lanes;
mod partition;
mod pointwise;
mod product;
mod stencil;
mod streams;
mod weights;

use std::sync::Arc;

use indexmap::IndexMap;
use kiln_graph::formula::Kind;
use kiln_graph::{Expr, Formula, Graph, Kernel, NodeId, Op, Part, Routine};
use kiln_loops::{Builder, Data, Function, Linkage, Module};
use kiln_tensor::{Dim, Tensor, Var};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{Precision, Precisions, Target};
use blocks::Blocks;
use frame::Frame;
use product::{Helper, Winograd};
use stencil::Stencil;
use streams::Streams;
use weights::Source;

/// The least work, in vector instructions, that repays handing it to a second thread.
const WORK_PER_HALF: i64 = 2_500;
/// The same for each further thread, since those contend for the work and wait for the slowest.
const WORK_PER_PART: i64 = 12_000;

/// How to run one node.
///
/// The function takes `(arguments.., scratch, part, parts)`, does its share of the work, and returns whether an index in
/// the data was out of range.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The function's name.
    pub function: Arc<str>,
    /// Its leading arguments.
    pub arguments: Vec<Argument>,
    /// The bytes of scratch memory for each part; a multiple of 64.
    pub scratch: Dim,
    /// The most parts that are worth using. It may be below 1.
    pub max_parts: Dim,
    /// The arithmetic operations that the formulas state.
    pub flops: Dim,
    /// The bytes of its operands, weights as packed, and results, or those that it accesses if they are fewer.
    pub bytes: Dim,
    /// The name of its schedule.
    pub schedule: &'static str,
}

/// An argument of a [`Launch`].
#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    /// The address of this operand of the node.
    Operand(usize),
    /// The address of this result of the node.
    Result(usize),
    /// The address of this data.
    Data(Arc<str>),
    /// The value of a dim.
    Size(Dim),
}

/// The kernels of one program. Nodes that need the same function, or the same packed weights, share them.
pub struct Kernels {
    target: Target,
    precisions: Precisions,
    /// That of the node being scheduled.
    precision: Precision,
    /// Keyed by the function as it was before it got its number.
    functions: IndexMap<Function, Arc<str>, FxBuildHasher>,
    /// The functions that kernels call, by what they were made from.
    helpers: FxHashMap<Helper, Arc<str>>,
    data: IndexMap<Source, Data, FxBuildHasher>,
    /// The size of each piece of data.
    sizes: FxHashMap<Arc<str>, usize>,
}

impl Kernels {
    /// No kernels yet.
    pub fn new(target: &Target, precisions: impl Into<Precisions>) -> Kernels {
        let precisions = precisions.into();
        let (functions, helpers, data, sizes) = Default::default();
        Kernels { target: target.clone(), precision: precisions.general, precisions, functions, helpers, data, sizes }
    }

    /// Schedules a node. A kernel finds its `overwritten` operand where it writes its result.
    ///
    /// # Panics
    /// If it is neither a kernel nor a routine.
    pub fn launch(&mut self, graph: &Graph, id: NodeId, overwritten: Option<usize>) -> Launch {
        self.launch_with(graph, id, overwritten, emit)
    }

    /// As [`Kernels::launch`], with a function that writes a kernel's loops and names their schedule.
    fn launch_with(&mut self, graph: &Graph, id: NodeId, overwritten: Option<usize>, emit: impl Emit) -> Launch {
        let node = &graph[id];
        self.precision = self.precisions.of(&node.origins);
        let constants: Vec<Option<Tensor>> = node.inputs().map(|value| graph.constant(value).cloned()).collect();
        let mut launch = match &node.op {
            Op::Kernel(kernel) => self.kernel(kernel, constants, overwritten, emit),
            Op::Routine(routine) => self.routine(routine, &constants, graph.results(id).len()),
            other => panic!("{} has no schedule", other.name()),
        };
        let variable = node.inputs().filter(|&value| graph.constant(value).is_none()).chain(graph.results(id));
        let packed = |argument: &Argument| if let Argument::Data(name) = argument { self.sizes[name] } else { 0 };
        launch.bytes = variable.filter_map(|value| graph[value].ty.as_tensor()).map(|ty| ty.bytes()).sum::<Dim>()
            + launch.arguments.iter().map(packed).sum::<usize>();
        if let Op::Kernel(kernel) = &node.op {
            launch.bytes = launch.bytes.minimum(accessed_bytes(kernel));
        }
        launch
    }

    /// The name of data that holds a tensor as it is.
    pub fn constant(&mut self, tensor: &Tensor) -> Arc<str> {
        self.data(Source::new(tensor, "as it is"), |name| Data::new(name, tensor.bytes().clone()))
    }

    /// The function that a launch names.
    pub(crate) fn named(&self, name: &str) -> &Function {
        self.functions.iter().rfind(|(_, own)| ***own == *name).expect("a launch names a function").0
    }

    /// Every function and all data.
    pub fn finish(self) -> Module {
        let functions = self.functions.into_iter().map(|(function, name)| Function { name, ..function }).collect();
        Module { functions, data: self.data.into_values().collect() }
    }

    fn kernel(
        &mut self,
        kernel: &Kernel,
        constants: Vec<Option<Tensor>>,
        overwritten: Option<usize>,
        emit: impl Emit,
    ) -> Launch {
        let builder = Builder::default();
        let mut frame = Frame::new(self, &builder, kernel, constants, overwritten);
        let schedule = emit(&mut frame, kernel);
        let (arguments, scratch, faulted) = frame.finish();
        let mut function = builder.finish(schedule, Linkage::Kernel, Some(faulted));
        function.body.params.rotate_left(Part::PARAMS);

        let count =
            |weight: fn(&Expr) -> i64| kernel.stages().iter().map(|stage| operations(stage, weight)).sum::<Dim>();
        // A store is about an instruction, and so is a load; the step of a reduction fuses with what it adds.
        let work = kernel.result().shape().count()
            + count(|part| match part.kind() {
                Kind::Map { op, .. } => op.cost(),
                kind => matches!(kind, Kind::Load { .. }).into(),
            });
        Launch {
            function: self.function(function),
            arguments,
            scratch,
            max_parts: max_parts(&work, self.target.lanes()),
            flops: count(|part| matches!(part.kind(), Kind::Map { .. } | Kind::Reduce { .. }).into()),
            bytes: Dim::ZERO,
            schedule,
        }
    }

    fn routine(&mut self, routine: &Routine, constants: &[Option<Tensor>], results: usize) -> Launch {
        let operand = |(slot, constant): (usize, &Option<Tensor>)| match constant {
            Some(tensor) => Argument::Data(self.constant(tensor)),
            None => Argument::Operand(slot),
        };
        let mut arguments: Vec<Argument> = constants.iter().enumerate().map(operand).collect();
        arguments.extend((0..results).map(Argument::Result).chain(routine.dims.iter().cloned().map(Argument::Size)));
        Launch {
            function: self.function(Function { name: "routine".into(), ..routine.function.clone() }),
            arguments,
            scratch: routine.scratch.round_up(frame::LINE),
            max_parts: max_parts(&routine.work, 1),
            flops: Dim::ZERO,
            bytes: Dim::ZERO,
            schedule: "routine",
        }
    }

    /// The name under which a function, or an equal one, is in the module.
    fn function(&mut self, function: Function) -> Arc<str> {
        let name = format!("{}.{}", function.name, self.functions.len());
        self.functions.entry(function).or_insert(name.into()).clone()
    }

    /// The name of a helper, which is written only once.
    fn helper(&mut self, helper: Helper) -> Arc<str> {
        if let Some(name) = self.helpers.get(&helper) {
            return name.clone();
        }
        let name = self.function(helper.function());
        self.helpers.entry(helper).or_insert(name).clone()
    }

    fn data(&mut self, source: Source, make: impl FnOnce(&str) -> Data) -> Arc<str> {
        let name = format!("weights.{}", self.data.len());
        let data = self.data.entry(source).or_insert_with(|| make(&name));
        self.sizes.insert(data.name.clone(), data.size);
        data.name.clone()
    }
}

/// The most parts that are worth using for so many operations, of which an instruction does `lanes`.
fn max_parts(work: &Dim, lanes: usize) -> Dim {
    let parts = |each: i64| work.div_floor(each * lanes as i64);
    parts(WORK_PER_HALF).minimum(parts(WORK_PER_PART) + 2)
}

/// The bytes of all the accesses that a kernel's formulas state, which for a slice or a gather leave out most of an array.
fn accessed_bytes(kernel: &Kernel) -> Dim {
    let size = |part: &Expr| match part.kind() {
        Kind::Load { .. } | Kind::Lookup { .. } => part.dtype().size() as i64,
        _ => 0,
    };
    kernel.stages().iter().map(|stage| operations(stage, size) + stage.ty().bytes()).sum()
}

trait Emit: FnOnce(&mut Frame, &Kernel) -> &'static str {}

impl<F: FnOnce(&mut Frame, &Kernel) -> &'static str> Emit for F {}

/// Writes the loops of a kernel for a CPU, and names their schedule.
fn emit(frame: &mut Frame, kernel: &Kernel) -> &'static str {
    if let Some(winograd) = Winograd::plan(frame, kernel) {
        winograd.emit(frame)
    } else if let Some(stencil) = Stencil::plan(frame, kernel) {
        stencil.emit(frame)
    } else if let Some(streams) = Streams::plan(frame, kernel) {
        streams.emit(frame, |frame| emit_general(frame, kernel))
    } else {
        emit_general(frame, kernel)
    }
}

/// As [`emit`], with the schedules that between them take any kernel.
fn emit_general(frame: &mut Frame, kernel: &Kernel) -> &'static str {
    match Blocks::plan(frame, kernel) {
        Some(blocks) => blocks.emit(frame),
        None => pointwise::emit(frame, kernel),
    }
}

/// The sum of `weight` over every distinct evaluation of every part of a formula. A reduction weighs once for each step.
fn operations(formula: &Formula, weight: fn(&Expr) -> i64) -> Dim {
    let parts = formula.body().parts();
    let reductions = parts.iter().filter(|part| matches!(part.kind(), Kind::Reduce { .. }));
    let loops: Vec<Var> = formula.axes().into_iter().chain(reductions.flat_map(Expr::own_vars).cloned()).collect();
    let evaluations = |part: &Expr| {
        let vars = [&part.free_vars(), part.own_vars()].concat();
        vars.into_iter().filter(|var| loops.contains(var)).map(|var| var.extent).product::<Dim>()
    };
    parts.iter().map(|part| evaluations(part) * weight(part)).sum()
}
