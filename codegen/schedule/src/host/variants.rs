//! One library with a whole program for each of several CPUs.
//!
//! Schedules, and with them the packing of weights and the arguments of kernels, differ from CPU to CPU. So the choice
//! is made at the entry points: once when a context is made, and from then on by a field of the context.

use std::sync::Arc;

use itertools::Itertools;
use kiln_loops::{Builder, Callee, Function, Linkage, Module, Op, Scalar};
use kiln_runtime::Entry;
use rustc_hash::FxHashSet;

use super::entry::Interface;
use super::layout::VARIANT;

const CHOOSE: &str = "host.choose";
const IS_SUPPORTED: &str = "host.is_supported";

/// A module that runs the last of `variants` that the CPU supports.
pub fn join(variants: Vec<Module>, interface: &Interface) -> Module {
    let count = variants.len();
    let forward = |&entry: &Entry| {
        let symbol = entry.symbol(&interface.prefix);
        let model = variants[0].functions.iter().find(|function| *function.name == symbol);
        forwarder(entry, model.expect("every variant has every entry point"), count)
    };
    let mut joined = Module {
        functions: interface.entries().iter().map(forward).chain([choose(count)]).collect(),
        data: Vec::new(),
    };
    for (cpu, mut variant) in variants.into_iter().enumerate() {
        variant.functions.push(Builder::function(IS_SUPPORTED, Linkage::Internal, |b| {
            Some(b.pure(Op::CpuSupported, &[], Scalar::Bool.into()))
        }));
        let names = variant.functions.iter().map(|it| &it.name).chain(variant.data.iter().map(|it| &it.name));
        let own: FxHashSet<Arc<str>> = names.cloned().collect();
        variant.rename(|name| own.contains(name).then(|| in_variant(cpu, name)));
        joined.data.extend(variant.data);
        joined.functions.extend(variant.functions.into_iter().map(|function| {
            let linkage = if function.linkage == Linkage::Exported { Linkage::Internal } else { function.linkage };
            Function { cpu, linkage, ..function }
        }));
    }
    joined
}

fn in_variant(cpu: usize, name: &str) -> Arc<str> {
    format!("cpu{cpu}.{name}").into()
}

/// `() -> variant`. If the CPU supports none it gives the first, which then refuses to make a context.
fn choose(count: usize) -> Function {
    Builder::function(CHOOSE, Linkage::Internal, |b| {
        for cpu in (1..count).rev() {
            b.when(b.call(&in_variant(cpu, IS_SUPPORTED), &[], Scalar::Bool), || b.ret(Some(b.index(cpu))));
        }
        Some(b.index(0))
    })
}

/// An entry point with the signature of `model`, which hands each call to a variant.
fn forwarder(entry: Entry, model: &Function, count: usize) -> Function {
    Builder::function(&model.name, Linkage::Exported, |b| {
        let args = model.body.params.iter().map(|&param| b.param(model.type_of(param))).collect_vec();
        let chosen = match entry {
            Entry::Create | Entry::CreateWith | Entry::CreateFrom | Entry::CreateIn | Entry::Descriptor => {
                b.call(CHOOSE, &[], Scalar::I64)
            }
            _ => b.branch(args[0].eq(0), || vec![b.index(0)], || vec![VARIANT.get(args[0])])[0],
        };
        let call = |cpu| {
            let callee = Callee::Named(in_variant(cpu, &model.name));
            b.effect(Op::Call(callee), &args, model.result().as_slice()).pop()
        };
        (1..count).for_each(|cpu| b.when(chosen.eq(cpu), || b.ret(call(cpu))));
        call(0)
    })
}
