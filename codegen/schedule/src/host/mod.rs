//! The host program: everything in a library that is not a kernel.
//!
//! The [`planner`] decides what runs when and where each tensor lies. The other modules write that plan, the thread
//! pool and the entry points in the loop IR, so that every back end runs the same program.

mod arena;
mod arguments;
mod control;
mod describe;
mod entry;
mod failure;
mod header;
mod interpret;
mod launch;
mod layout;
mod loader;
mod mapping;
mod memory;
mod offload;
mod overwrite;
mod plan;
mod planner;
mod pool;
mod region;
mod state;
mod steps;
mod system;
mod variants;
mod weights;

use std::sync::Arc;

use itertools::Itertools;
use kiln_graph::{Graph, Type};
use kiln_loops::{Builder, Data, Linkage, Module, System};
use kiln_runtime::Descriptor;
use kiln_runtime::abi::MAX_RANK;
use kiln_tensor::{Dim, Symbol, TensorType};

use self::entry::{DESCRIPTOR, Entries, Interface, NO_CONTEXT};
use self::failure::Messages;
use self::launch::Table;
use self::layout::LINE;
pub use self::loader::Loader;
use self::offload::Offload;
use self::plan::Plan;
use self::state::State;
pub use self::state::{Feedback, StateError};
use self::weights::Weights;
pub use self::weights::{Storage, WeightsFile};
use crate::device::{Device, DeviceCode, DeviceKernels};
use crate::kernels::Kernels;
use crate::{Precision, Precisions, Target};

/// Why a graph cannot become a program.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum ScheduleError {
    #[error("the operator {0} has not been expanded into core operators")]
    NotCore(String),
    #[error("{name:?} has the type {ty}, but compiled code holds only numeric tensors of known rank")]
    NotATensor { name: Arc<str>, ty: Type },
    #[error("{name:?} has the type {ty}, with more than 2^47 elements")]
    TooLarge { name: Arc<str>, ty: TensorType },
    #[error("{0:?} has more than {MAX_RANK} axes")]
    Rank(Arc<str>),
    #[error("the input {name:?} has a size of {dim}, which is neither a number nor a name")]
    InputDim { name: Arc<str>, dim: Dim },
    #[error("the size {0} is used where it has no value")]
    Unbound(Symbol),
    #[error("{0:?} is used where it has no value")]
    Undefined(Arc<str>),
    #[error("a {0} node has too few operands or outputs")]
    Arity(&'static str),
    #[error("only a library for Linux can keep its weights in a file")]
    WeightsFile,
    #[error(transparent)]
    State(#[from] Box<StateError>),
}

/// A whole library, ready for a back end.
#[derive(Clone, Debug)]
pub struct Program {
    /// Its kernels, weights and host code.
    pub module: Module,
    /// What it says of itself.
    pub descriptor: Descriptor,
    /// Its declarations in C.
    pub header: String,
    /// Its weights, if they are not in the module.
    pub weights_file: Option<WeightsFile>,
    /// What loads it in JavaScript, if it is for WebAssembly.
    pub loader: Option<Loader>,
}

/// The program that runs a graph of core operators. Its exported names begin with `name`, made into an identifier.
pub fn program(graph: &Graph, target: &Target, name: &str, precision: Precision) -> Result<Program, ScheduleError> {
    library(graph, std::slice::from_ref(target), name, precision, Storage::Embedded, &[])
}

/// As [`program`], with code for each of some CPUs of one platform. It runs that of the last which it can, and each
/// function names its own by [`Function::cpu`](kiln_loops::Function::cpu). Its contexts keep `state` from run to run.
///
/// # Panics
/// If there is no target.
pub fn library(
    graph: &Graph,
    targets: &[Target],
    name: &str,
    precisions: impl Into<Precisions>,
    storage: Storage,
    state: &[Feedback],
) -> Result<Program, ScheduleError> {
    let precisions = precisions.into();
    let (state, graph) = &State::of(graph, state).map_err(Box::new)?;
    let variant = |target| -> Result<_, ScheduleError> {
        let mut kernels = Kernels::new(target, precisions.clone());
        let plan = planner::plan(graph, state, &mut kernels, None)?;
        Ok(Variant { target, plan, module: kernels.finish(), device: None })
    };
    assemble(graph, targets.iter().map(variant).collect::<Result<_, _>>()?, name, storage)
}

/// As [`program`], with its tensors and most of its kernels on a device. The program lacks the functions of
/// [`Call`](crate::device::Call), which the device's back end makes from the code.
pub fn offloaded_program(
    graph: &Graph,
    target: &Target,
    device: &Device,
    name: &str,
    precision: Precision,
    storage: Storage,
) -> Result<(Program, DeviceCode), ScheduleError> {
    let (mut kernels, mut offloaded) = (Kernels::new(target, precision), DeviceKernels::new(device, target, precision));
    let plan = planner::plan(graph, &State::default(), &mut kernels, Some(&mut offloaded))?;
    let (mut module, (code, weights)) = (kernels.finish(), offloaded.finish());
    module.data.extend(weights);
    let variant = Variant { target, plan, module, device: Some((device, &code)) };
    Ok((assemble(graph, vec![variant], name, storage)?, code))
}

/// A model as scheduled for one CPU.
struct Variant<'a> {
    target: &'a Target,
    plan: Plan,
    /// Its kernels and weights.
    module: Module,
    device: Option<(&'a Device, &'a DeviceCode)>,
}

/// The descriptor and the header are those of the last variant. The others' differ only in how kernels are scheduled.
fn assemble(graph: &Graph, variants: Vec<Variant>, name: &str, storage: Storage) -> Result<Program, ScheduleError> {
    let (prefix, system) = (header::prefix(name), variants[0].target.system());
    let data = variants.iter().map(|variant| &variant.module.data[..]).collect_vec();
    let weights = Weights::new(&data, storage, system, &prefix)?;
    let Plan { held, state, .. } = &variants[0].plan;
    let (has_state, can_truncate) = (!held.is_empty(), state.can_truncate());
    let interface = Interface { prefix, system, file: weights.file.clone(), has_state, can_truncate };

    let complete = |(number, variant): (usize, Variant)| variant.complete(graph, &interface, number, &weights);
    let mut programs = variants.into_iter().enumerate().map(complete).collect_vec();
    let mut program = programs.pop().expect("there is a variant");
    if !programs.is_empty() {
        let modules = programs.into_iter().map(|program| program.module).chain([program.module]).collect();
        program.module = variants::join(modules, &interface);
    }
    let signature = header::signature_symbol(&program.descriptor);
    program.module.functions.push(Builder::function(&signature, Linkage::Exported, |_| None));
    program.module.data.extend_from_slice(weights.embedded());
    interface.file.iter().for_each(|file| mapping::add_to(&mut program.module, file));
    Ok(program)
}

impl Variant<'_> {
    /// Adds the host code, and takes out the weights.
    fn complete(self, graph: &Graph, interface: &Interface, number: usize, weights: &Weights) -> Program {
        let Variant { target, plan, mut module, device } = self;
        let descriptor = describe::descriptor(graph, &plan, &module, target, interface);
        let mut descriptor = Descriptor { device: device.map(|(device, _)| device.name.clone()), ..descriptor };
        descriptor.entry_points.push(header::signature_symbol(&descriptor));

        let (messages, system) = (Messages::default(), interface.system);
        let mut table = Table::new(state::end_of_words(&plan), weights.addresses(number));
        let offload = device.map(|(device, code)| Offload::new(&plan, &module, code, device.kind, &mut table));
        module.data.clear();
        let offload = offload.as_ref().inspect(|offload| offload.add_to(&mut module, &mut table));
        module.functions.push(arguments::main_function(&plan, offload, &messages, &mut table));
        module.functions.push(memory::grow_function(&messages, system));
        module.functions.extend(pool::functions(system).into_iter().chain(system::functions(system)));
        module.functions.extend(state::functions(&plan, &messages));
        messages.add_to(&mut module);

        let context_size = table.context_size().next_multiple_of(LINE);
        let initialisers = &table.add_to(&mut module, system);
        let (cells, lasting_cells) = (plan.cells, plan.state.lasting_cells());
        let entries = Entries { interface, variant: number, context_size, cells, lasting_cells, initialisers, offload };
        module.functions.extend(interface.entries().into_iter().map(|entry| entries.function(entry)));
        module.data.push(Data::new(DESCRIPTOR, descriptor.to_json() + "\0"));
        module.data.push(Data::new(NO_CONTEXT, "there is no context\0"));

        let arena_bytes = region::bound(&plan, context_size).filter(|_| system == System::Freestanding);
        Program {
            module,
            header: header::header(&plan, &descriptor, arena_bytes),
            descriptor,
            weights_file: interface.file.clone(),
            loader: (system == System::Web).then(|| Loader::new(&plan, &interface.prefix)),
        }
    }
}
