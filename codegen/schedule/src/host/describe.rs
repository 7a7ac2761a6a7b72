//! The descriptor of a plan.

use std::sync::Arc;

use kiln_graph::Graph;
use kiln_loops::Module;
use kiln_runtime::abi::FORMAT;
use kiln_runtime::{Descriptor, Extent, KernelInfo, Port, StateInfo};
use kiln_tensor::TensorType;
use rustc_hash::FxHashMap;

use super::entry::Interface;
use super::plan::{KernelLaunch, Plan};
use super::state::State;
use crate::Target;
use crate::kernels::Argument;

/// Describes a program whose kernels and weights are `kernels`.
pub fn descriptor(graph: &Graph, plan: &Plan, kernels: &Module, target: &Target, interface: &Interface) -> Descriptor {
    let inputs = plan.inputs.iter().map(|input| (&input.name, &input.tensor.ty, input.default.is_some()));
    let outputs = plan.outputs.iter().map(|output| (&output.name, &output.tensor.ty, false));
    let slots = plan.segments.iter().flat_map(|segment| &segment.slots);
    let sizes = kernels.data.iter().map(|data| (&*data.name, data.size as u64)).collect();
    Descriptor {
        format: FORMAT,
        target: format!("{} {}", target.triple, target.cpu),
        entry_points: interface.entries().iter().map(|entry| entry.symbol(&interface.prefix)).collect(),
        device: None,
        name: interface.prefix.clone(),
        inputs: ports(graph, inputs),
        outputs: ports(graph, outputs),
        state: state(&plan.state),
        weight_bytes: kernels.data.iter().map(|data| data.size as u64).sum(),
        weights_file: interface.file.as_ref().map(|file| file.name.clone()),
        arena_bytes: slots.map(|slot| slot.estimate).fold(0, u64::saturating_add),
        kernels: plan.launches.iter().map(|launch| kernel_info(launch, &sizes)).collect(),
    }
}

/// Groups tensors into the inputs or outputs of the model.
fn ports<'p>(graph: &Graph, mut tensors: impl Iterator<Item = (&'p Arc<str>, &'p TensorType, bool)>) -> Vec<Port> {
    let next = || {
        let (name, ty, has_default) = tensors.next()?;
        let bundle = graph.bundles.get(name).copied().unwrap_or_default();
        tensors.by_ref().take(bundle.tensor_count() - 1).for_each(drop);
        let classes = graph.classes.get(name).cloned().unwrap_or_default();
        let (name, shape) = (name.to_string(), ty.shape.iter().map(Extent::from).collect());
        Some(Port {
            name,
            dtype: ty.dtype,
            shape,
            sequence: bundle.sequence,
            optional: bundle.optional,
            has_default,
            classes,
        })
    };
    std::iter::from_fn(next).collect()
}

fn state(state: &State) -> Vec<StateInfo> {
    let axes = state.growing_axes();
    let pairs = state.pairs.iter().enumerate().map(|(position, pair)| StateInfo {
        input: pair.name.to_string(),
        output: pair.output_name.to_string(),
        dtype: pair.takes.dtype,
        shape: pair.takes.shape.iter().map(Extent::from).collect(),
        growing_axis: axes.get(&position).copied(),
    });
    pairs.collect()
}

fn kernel_info(
    KernelLaunch { launch, device_kernel, origins, .. }: &KernelLaunch,
    sizes: &FxHashMap<&str, u64>,
) -> KernelInfo {
    let size = |argument: &Argument| if let Argument::Data(name) = argument { sizes.get(&**name) } else { None };
    KernelInfo {
        function: launch.function.to_string(),
        schedule: launch.schedule.into(),
        on_device: device_kernel.is_some(),
        nodes: origins.iter().map(|origin| format!("{} ({})", origin.name, origin.op_type)).collect(),
        flops: (&launch.flops).into(),
        bytes: (&launch.bytes).into(),
        weight_bytes: launch.arguments.iter().filter_map(size).sum(),
    }
}
