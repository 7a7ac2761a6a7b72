//! Decides which nodes run on a device, and schedules those.

use std::sync::Arc;

use indexmap::IndexMap;
use kiln_graph::formula::Kind;
use kiln_graph::{Graph, Kernel, NodeId, Op};
use kiln_loops::{Data, Scalar};
use kiln_tensor::Dim;
use rustc_hash::FxHashSet;

use super::{Device, DeviceCode, DeviceKernel, DeviceKind};
use crate::kernels::{Argument, Kernels, Launch};
use crate::{DotProducts, Precision, Target};

/// The most arguments that a [`DeviceKernel`] takes beyond those of its launch.
const TRAILING_ARGUMENTS: usize = 4;

/// The kernels of one program that run on its device.
pub struct DeviceKernels {
    device: Device,
    kernels: Kernels,
    /// By function.
    entries: IndexMap<Arc<str>, DeviceKernel>,
    /// The data that the launches pass. Nodes that were declined leave more in `kernels`.
    passed: FxHashSet<Arc<str>>,
}

impl DeviceKernels {
    pub fn new(device: &Device, host: &Target, precision: Precision) -> DeviceKernels {
        let vector_bytes = match device.kind {
            DeviceKind::Cpu { vector_bytes } => vector_bytes,
            DeviceKind::Gpu(_) => 16,
        };
        // A CPU device is the host's own processor, but its language has no dot instructions.
        let registers = if vector_bytes == host.vector_bytes { host.registers } else { 16 };
        let target = Target { vector_bytes, registers, dot: DotProducts::Absent, ..host.clone() };
        let (entries, passed) = Default::default();
        DeviceKernels { device: device.clone(), kernels: Kernels::new(&target, precision), entries, passed }
    }

    /// The launch of a node and the position of its [`DeviceKernel`], unless the host has to run it.
    pub fn launch(&mut self, graph: &Graph, id: NodeId) -> Option<(Launch, usize)> {
        let Op::Kernel(kernel) = &graph[id].op else { return None };
        let (mut launch, group_size) = match self.device.kind {
            DeviceKind::Cpu { .. } => (self.kernels.launch(graph, id, None), 1),
            DeviceKind::Gpu(gpu) => (self.kernels.launch_on_gpu(graph, id, gpu), gpu.items()),
        };
        let needs_doubles = || self.kernels.named(&launch.function).types.iter().any(|ty| ty.scalar == Scalar::F64);
        if launch.arguments.len() + TRAILING_ARGUMENTS > self.device.most_arguments
            || !self.device.has_doubles && needs_doubles()
        {
            return None;
        }
        for argument in &mut launch.arguments {
            if let Argument::Data(name) = argument {
                *name = own_name(name);
                self.passed.insert(name.clone());
            }
        }
        let entry = self.entries.entry(launch.function.clone());
        let position = entry.index();
        let entry = entry.or_insert(DeviceKernel {
            name: format!("{}_{position}", launch.schedule.replace(|c: char| !c.is_ascii_alphanumeric(), "_")).into(),
            function: launch.function.clone(),
            origins: graph[id].origins.clone(),
            group_size,
            has_scratch: false,
            checks_indices: false,
        });
        entry.has_scratch |= launch.scratch != 0;
        entry.checks_indices |= checks_indices(kernel);
        Some((Launch { function: entry.name.clone(), ..launch }, position))
    }

    /// The scratch memory of a launch: for each thread of a CPU, or for all the groups of a GPU.
    pub fn scratch(&self, launch: &Launch) -> Dim {
        if let DeviceKind::Gpu(_) = self.device.kind {
            &launch.scratch * &launch.max_parts
        } else {
            launch.scratch.clone()
        }
    }

    /// The code, and the data that its launches pass.
    pub fn finish(self) -> (DeviceCode, Vec<Data>) {
        let mut module = self.kernels.finish();
        module.data.iter_mut().for_each(|data| data.name = own_name(&data.name));
        module.data.retain(|data| self.passed.contains(&data.name));
        (DeviceCode { functions: module.functions, kernels: self.entries.into_values().collect() }, module.data)
    }
}

/// Keeps the names of data apart from those that the host's kernels choose.
fn own_name(data: &str) -> Arc<str> {
    format!("{data}.device").into()
}

fn checks_indices(kernel: &Kernel) -> bool {
    let mut parts = kernel.stages().iter().flat_map(|stage| stage.body().parts());
    parts.any(|part| matches!(part.kind(), Kind::Lookup { .. }))
}
