//! The least time that a kernel could take on this machine, from probes that are compiled for the same CPU.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use kiln::Options;
use kiln::graph::{Graph, Model, Node, Op, Part, Port, Routine, ValueInfo};
use kiln::loops::{BinaryOp, Builder, Scalar, Val};
use kiln::passes::Pipeline;
use kiln::tensor::{DType, Dim, TensorType};

use super::measurement::{KernelTime, Measurement};
use super::{Timing, measure_program};
use crate::failure::Failure;

/// The widths of vector registers, in 32-bit lanes. Each arithmetic probe runs at all of them, and the best counts.
const WIDTHS: [usize; 3] = [4, 8, 16];
/// Enough independent sums to keep every pipe busy, and few enough for 16 registers.
const CHAINS: usize = 12;
/// The steps of each chain, in all threads together.
const STEPS: usize = 1 << 17;
/// The smallest working set that is measured lies in any first-level cache, and the largest in no cache.
const WORKING_SETS: [usize; 2] = [16 << 10, 512 << 20];
/// A working set is read repeatedly, until this many bytes have been.
const LEAST_READ: usize = 64 << 20;
/// The lanes of `int32` that a memory probe takes in one step.
const STRIP: usize = 64;

/// Something whose greatest rate can be measured.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Resource {
    /// Operations on `float`, as multiply-adds.
    Floats,
    /// Operations on 8-bit integers, in dot instructions.
    Dots,
    /// Bytes read from a working set of this size.
    Memory(usize),
}

impl Resource {
    /// Rounding down to a power of two errs towards the faster cache.
    fn memory(working_set: f64) -> Resource {
        Resource::Memory(1 << (working_set as usize).clamp(WORKING_SETS[0], WORKING_SETS[1]).ilog2())
    }

    /// Routines that use it, each with the amount.
    fn probes(self) -> Vec<(Routine, usize)> {
        let dots = [[Scalar::U8, Scalar::I8], [Scalar::I8, Scalar::I8], [Scalar::I16, Scalar::I16]];
        match self {
            Resource::Floats => WIDTHS.map(|lanes| chains(Scalar::F32, lanes, 1, |sum| sum.mul_add(0.75, 1))).into(),
            Resource::Dots => {
                let probe = |(lanes, [left, right]): (usize, [Scalar; 2])| {
                    chains(Scalar::I32, lanes, 4 / left.size(), |sum| {
                        sum.add_dot(sum.bitcast(left), sum.bitcast(right))
                    })
                };
                WIDTHS.into_iter().cartesian_product(dots).map(probe).collect()
            }
            Resource::Memory(bytes) => vec![(fill(bytes), 0), (read(bytes), bytes.max(LEAST_READ))],
        }
    }
}

/// Gives each kernel that runs on the CPU its limit: the longer of the times for its arithmetic and for its bytes.
pub fn add_limits(measurement: &mut Measurement, threads: usize) -> Result<(), Failure> {
    let weights = |kernel: &KernelTime| (kernel.weight_bytes * kernel.launches).min(kernel.bytes);
    // Between two uses of a weight, all the others pass through the caches.
    let all_weights: f64 = measurement.kernels.iter().map(|kernel| weights(kernel).min(kernel.weight_bytes)).sum();
    let demands = |kernel: &KernelTime| {
        let (in_loop, rest) = (kernel.launches > 1.0, kernel.bytes - weights(kernel));
        [
            (if kernel.schedule == "dot" { Resource::Dots } else { Resource::Floats }, kernel.flops),
            (Resource::memory(if in_loop { kernel.weight_bytes } else { all_weights }), weights(kernel)),
            (Resource::memory(rest / kernel.launches), rest),
        ]
    };
    let mut kernels = Vec::from_iter(&mut measurement.kernels);
    kernels.retain(|kernel| !kernel.on_device && kernel.launches > 0.0);
    let resources = kernels.iter().flat_map(|kernel| demands(kernel)).map(|(resource, _)| resource).collect();
    let rates = measure_rates(resources, &measurement.target, threads)?;
    for kernel in kernels {
        let [arithmetic, weights, rest] = demands(kernel).map(|(resource, amount)| amount / rates[&resource]);
        kernel.limit_ms = Some(arithmetic.max(weights + rest));
    }
    Ok(())
}

/// The amount of each resource that code for `target` can use in a millisecond.
fn measure_rates(
    resources: BTreeSet<Resource>,
    target: &str,
    threads: usize,
) -> Result<BTreeMap<Resource, f64>, Failure> {
    let (mut graph, mut amounts, mut rates) = (Graph::default(), Vec::new(), BTreeMap::new());
    if resources.is_empty() {
        return Ok(rates);
    }
    for resource in resources {
        for (routine, amount) in resource.probes() {
            let info = ValueInfo::new(amounts.len().to_string(), TensorType::new(DType::I32, []));
            let value = graph.add(Node::new(Op::Routine(routine.into()), []), [info.clone()])[0];
            graph.outputs.push(Port { value, info });
            amounts.push((resource, amount as f64));
        }
    }
    let model = Model { graph, ..Model::default() };
    let options = Options { pipeline: Pipeline::default(), ..Options::default() };
    let mut program = kiln::compile(model.clone(), &options)?;
    // This machine may lack features that its CPU's name implies, so only another CPU is asked for by name.
    if program.descriptor().target != target {
        let cpu = target.split_once(' ').map(|(_, cpu)| cpu.into());
        program = kiln::compile(model, &Options { cpu, ..options })?;
    }
    let times = measure_program(&program, Vec::new(), threads, Timing::GLANCE)?.kernels;
    for ((resource, amount), time) in amounts.into_iter().zip(times) {
        let rate = rates.entry(resource).or_default();
        *rate = (amount / time.ms).max(*rate);
    }
    Ok(rates)
}

/// A routine that runs on every thread, with `scratch` bytes for each.
fn probe(scratch: usize, body: impl for<'b> FnOnce(&'b Builder, Part<'b>) -> Val<'b>) -> Routine {
    let routine = Routine::new("probe", 1, Vec::new(), |b, pointers, _, part| {
        let result = body(b, part).reduce(BinaryOp::Add).cast(Scalar::I32);
        // Stored by each part in its own memory, so that its work is not optimised away.
        part.scratch.store(result);
        b.when(part.number.eq(0), || pointers[0].store(result));
        b.int(Scalar::Bool, 0)
    });
    Routine { scratch: scratch.into(), work: Dim::LIMIT.into(), ..routine }
}

/// Repeats a step that adds `products` products to each lane, and gives the number of operations too.
fn chains(scalar: Scalar, lanes: usize, products: usize, step: impl Fn(Val) -> Val) -> (Routine, usize) {
    let routine = probe(size_of::<i32>(), |b, part| {
        let initial = (0..CHAINS).map(|chain| b.lane_index(scalar.x(lanes)) + chain).collect_vec();
        let [start, end] = Part::range(b.index(STEPS), part.number, part.count);
        let sums = b.fold(start, end, 1, &initial, |_, sums| sums.iter().map(|&sum| step(sum)).collect());
        sums.into_iter().fold(b.int(scalar, 0), |total, sum| total + sum)
    });
    (routine, 2 * products * lanes * CHAINS * STEPS)
}

/// The number of strips in a part's share of a working set.
fn strips(bytes: usize, part: Part) -> Val {
    part.count.like(bytes / Scalar::I32.x(STRIP).size()) / part.count
}

/// Writes a working set, which gives it pages of its own and leaves it in whichever cache holds it.
fn fill(bytes: usize) -> Routine {
    probe(bytes, |b, part| {
        let ones = b.int(Scalar::I32.x(STRIP), 1);
        b.for_range(0, strips(bytes, part), 1, |strip| part.scratch.element(Scalar::I32, strip * STRIP).store(ones));
        ones
    })
}

/// Reads what [`fill`] has just written.
fn read(bytes: usize) -> Routine {
    probe(bytes, |b, part| {
        let ty = Scalar::I32.x(STRIP);
        let pass = |_, sums: &[_]| {
            b.fold(0, strips(bytes, part), 1, sums, |strip, sums| {
                vec![sums[0] + part.scratch.element(Scalar::I32, strip * STRIP).load(ty)]
            })
        };
        b.fold(0, LEAST_READ.div_ceil(bytes), 1, &[b.int(ty, 0)], pass)[0]
    })
}
