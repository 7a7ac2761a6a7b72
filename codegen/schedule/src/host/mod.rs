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
mod memory;
mod offload;
mod plan;
mod planner;
mod pool;
mod steps;

use std::sync::Arc;

use kiln_graph::{Graph, Type};
use kiln_loops::{Data, Module};
use kiln_runtime::abi::MAX_RANK;
use kiln_runtime::{Descriptor, Entry};
use kiln_tensor::{Dim, Symbol, TensorType};

use self::entry::{DESCRIPTOR, Entries, NO_CONTEXT};
use self::failure::Messages;
use self::launch::Table;
use self::offload::Offload;
use self::plan::{Cell, Plan};
use crate::device::{Device, DeviceCode, DeviceKernels, DeviceKind};
use crate::kernels::Kernels;
use crate::{Precision, Target};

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
}

/// The program that runs a graph of core operators. Its exported names begin with `name`, made into an identifier.
pub fn program(graph: &Graph, target: &Target, name: &str, precision: Precision) -> Result<Program, ScheduleError> {
    let mut kernels = Kernels::new(target, precision);
    let plan = planner::plan(graph, &mut kernels, None)?;
    let mut module = kernels.finish();
    let descriptor = describe::descriptor(graph, &plan, &module, target, header::prefix(name));
    add_host_code(&mut module, &plan, &descriptor, None);
    Ok(Program { module, header: header::header(&plan, &descriptor), descriptor })
}

/// As [`program`], with its tensors and most of its kernels on a device. The program lacks the functions of
/// [`Call`](crate::device::Call), which the device's back end makes from the code.
pub fn offloaded_program(
    graph: &Graph,
    target: &Target,
    device: &Device,
    name: &str,
    precision: Precision,
) -> Result<(Program, DeviceCode), ScheduleError> {
    let (mut kernels, mut offloaded) = (Kernels::new(target, precision), DeviceKernels::new(device, target, precision));
    let plan = planner::plan(graph, &mut kernels, Some(&mut offloaded))?;
    let (mut module, (code, weights)) = (kernels.finish(), offloaded.finish());
    module.data.extend(weights);
    let descriptor = describe::descriptor(graph, &plan, &module, target, header::prefix(name));
    let descriptor = Descriptor { device: Some(device.name.clone()), ..descriptor };
    add_host_code(&mut module, &plan, &descriptor, Some((&code, device.kind)));
    Ok((Program { module, header: header::header(&plan, &descriptor), descriptor }, code))
}

fn add_host_code(module: &mut Module, plan: &Plan, descriptor: &Descriptor, device: Option<(&DeviceCode, DeviceKind)>) {
    let messages = Messages::default();
    let mut table = Table::new(Cell(plan.cells).offset());
    let offload = device.map(|(code, kind)| Offload::new(plan, module, code, kind, &mut table));
    let offload = offload.as_ref().inspect(|offload| offload.add_to(module, &mut table));
    module.functions.push(arguments::main_function(plan, offload, &messages, &mut table));
    module.functions.push(memory::grow_function(&messages));
    module.functions.extend(pool::functions());
    messages.add_to(module);

    let context_size = table.context_size();
    let initialisers = &table.add_to(module);
    let entries = Entries { prefix: &descriptor.name, context_size, cells: plan.cells, initialisers, offload };
    module.functions.extend(Entry::ALL.iter().map(|&entry| entries.function(entry)));
    module.data.push(Data::new(DESCRIPTOR, descriptor.to_json() + "\0"));
    module.data.push(Data::new(NO_CONTEXT, "there is no context\0"));
}
