//! Turns ONNX operators into core operators.
//!
//! Each operator writes itself through a [`Builder`], which checks shapes as it goes. So an operator has no separate
//! shape rule: [`infer`] runs the same expansion as [`expand`] and keeps only the types.

mod bounds;
mod branch;
mod broadcast;
mod builder;
mod call;
mod constants;
mod container;
mod custom;
mod error;
mod functions;
mod infer;
mod intricate;
mod known;
mod ranks;
mod repeat;
mod sequence;
mod sizes;
mod subgraph;
mod views;
mod walk;

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

pub use broadcast::{Stretch, Stretched};
pub use builder::Builder;
pub use call::{Call, Expand, Results};
pub use custom::Expansions;
pub use error::{ExpandError, OpError, Result, Unsupported};
pub(crate) use error::{ensure, invalid};
pub use infer::infer;
pub use repeat::{Iteration, Repeated};
pub use sequence::{Packed, Sequence};
pub use views::{axes, axis, replaced, spliced};

pub use crate::limits::MAX_RANK;
use crate::ops::Operator;
use crate::ops::ml::class_table;
use crate::{Graph, Model, Op};
use functions::Functions;
use walk::OnUnknown;

/// The newest version of the default domain that kiln knows.
pub const LATEST_OPSET: i64 = 29;

/// The model's graph in core operators only. Nodes that no output needs may remain.
pub fn expand(model: &Model) -> Result<Graph, ExpandError> {
    let missing = unsupported(model);
    if !missing.is_empty() {
        return Err(ExpandError::Unsupported(missing));
    }
    let mut builder = Builder::new(model, OnUnknown::Fail);
    let values = builder.walk_model()?;
    let mut outputs = Vec::new();
    for port in &model.graph.outputs {
        let origin = model.graph.origin(model.graph.producer(port.value));
        builder.origins = vec![origin.clone()];
        let value = walk::output(&model.graph, &values, port)?;
        builder
            .graph
            .classes
            .extend(class_table(&model.graph, port.value).map(|table| (port.info.name.clone(), table)));
        outputs.extend(builder.output_ports(port, value).map_err(|error| error.at(origin))?);
    }
    Ok(builder.finish(outputs))
}

/// Every operator that the model uses and kiln does not know, in subgraphs and called functions too.
pub fn unsupported(model: &Model) -> Vec<Unsupported> {
    let functions = Functions::of(model);
    let mut missing: IndexMap<(&str, &str), Unsupported> = IndexMap::new();
    let mut called = FxHashSet::default();
    let mut pending = vec![&model.graph];
    while let Some(graph) = pending.pop() {
        for (id, node) in graph.nodes() {
            let Op::Onnx(op) = &node.op else { continue };
            pending.extend(node.op.subgraphs());
            if let Some(function) = functions.get(op) {
                pending.extend(called.insert((&op.domain, &op.op_type, &op.overload)).then_some(&function.body));
            } else if !Operator::is_supported(&op.domain, &op.op_type) && model.expansions.get(op).is_none() {
                let first = || Unsupported { domain: op.domain.clone(), first: graph.origin(id), count: 0 };
                missing.entry((&op.domain, &op.op_type)).or_insert_with(first).count += 1;
            }
        }
    }
    missing.into_values().collect()
}
