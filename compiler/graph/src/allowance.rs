//! How much may be computed at compile time. A few bytes of a model can ask for any amount.

use std::cell::Cell;

use kiln_tensor::{Dim, Tensor, TensorType};
use rustc_hash::FxHashMap;

use crate::formula::Kind;
use crate::{Attribute, Expr, Formula, Graph, Model, Op, lower};

/// The bytes of results that any model may have computed.
const BYTES: i128 = 128 << 20;
/// The steps that any model may take. A step gives one element, or one term of a reduction.
const STEPS: i128 = 1 << 26;
/// The further bytes, and the further steps, for each byte of a model's constants. Weights of 2 bits grow 16 times
/// when they are dequantised, and may pass through several nodes.
const PER_BYTE: i128 = 64;

/// The memory and the time that are left for evaluating the nodes of a model.
pub struct Allowance {
    bytes: Cell<i128>,
    steps: Cell<i128>,
}

/// Why a node is not evaluated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unevaluated {
    /// It would take more than is left.
    TooCostly,
    /// It fails, as it will when the model runs.
    Failed,
}

impl Allowance {
    /// The whole allowance, which grows in proportion to the model's constants.
    pub fn of(model: &Model) -> Allowance {
        // Subgraphs share their constants with the graphs around them.
        let mut blocks = FxHashMap::default();
        let mut note = |block: &[u8]| _ = blocks.insert(block.as_ptr(), block.len());
        let mut listed = 0;
        for (_, node) in model.graphs().flat_map(Graph::nodes) {
            match &node.op {
                Op::Constant(tensor) | Op::Input { default: Some(tensor) } => note(tensor.bytes()),
                Op::Onnx(op) => op.attributes.values().for_each(|attribute| match attribute {
                    Attribute::Tensor(tensor) => note(tensor.bytes()),
                    Attribute::Ints(list) => listed += size_of_val(&list[..]),
                    Attribute::Floats(list) => listed += size_of_val(&list[..]),
                    _ => {}
                }),
                _ => {}
            }
        }
        let further = PER_BYTE * (listed + blocks.values().sum::<usize>()) as i128;
        Allowance { bytes: (BYTES + further).into(), steps: (STEPS + further).into() }
    }

    /// The results, of the given types, of a kernel or a routine on these operands.
    pub fn evaluate(&self, op: &Op, operands: &[&Tensor], results: &[TensorType]) -> Result<Vec<Tensor>, Unevaluated> {
        let (bytes, steps) = match op {
            Op::Kernel(kernel) => {
                let stages = kernel.stages().iter();
                (total(stages.clone().map(|stage| most(&stage.ty().bytes()))), total(stages.map(steps)))
            }
            Op::Routine(routine) => {
                let bytes = total(
                    results.iter().map(TensorType::bytes).chain([routine.scratch.clone()]).map(|bytes| most(&bytes)),
                );
                let elements = results.iter().map(|ty| most(&ty.shape.count()));
                let elements = total(elements.chain(operands.iter().map(|operand| operand.len() as i128)));
                (bytes, elements.max(most(&routine.work)))
            }
            _ => return Err(Unevaluated::Failed),
        };
        if bytes > self.bytes.get() || steps > self.steps.get() {
            return Err(Unevaluated::TooCostly);
        }
        self.bytes.update(|left| left - bytes);
        self.steps.update(|left| left - steps);
        lower::evaluate(op, operands, results).map_err(|_| Unevaluated::Failed)
    }
}

/// How often the innermost part of a formula is evaluated.
fn steps(formula: &Formula) -> i128 {
    let for_each_element = formula.body().fold(|part: &Expr, children: Vec<i128>| {
        let inside = children.into_iter().max().unwrap_or(1);
        let Kind::Reduce { vars, .. } = part.kind() else { return inside };
        vars.iter().map(|var| most(&var.extent)).fold(inside, i128::saturating_mul)
    });
    for_each_element.saturating_mul(most(&formula.shape().count()))
}

fn most(amount: &Dim) -> i128 {
    amount.interval().1.max(0)
}

fn total(amounts: impl Iterator<Item = i128>) -> i128 {
    amounts.fold(0, i128::saturating_add)
}
