//! Which values of a function are needed, and which can be written where they are used.

use kiln_loops::{Block, Function, Inst, Op, ValueId};

#[derive(Clone, Copy, PartialEq)]
enum Use {
    None,
    /// One, in a block at this depth.
    Once(usize),
    /// One, in the block that defines the value.
    Beside,
    Other,
}

pub struct Uses(Vec<Use>);

impl Uses {
    /// The uses in a function, whose result counts only if it is `returned`.
    pub fn of(function: &Function, returned: bool) -> Uses {
        let mut uses = Uses(vec![Use::None; function.types.len()]);
        uses.visit(&function.body, 0, returned);
        uses
    }

    /// Whether an instruction has an effect or a result that is used.
    pub fn needs(&self, inst: &Inst) -> bool {
        let has_effect = inst.results.is_empty() || !inst.op.blocks().is_empty();
        has_effect
            || matches!(inst.op, Op::Call(_) | Op::Atomic(_))
            || inst.results.iter().any(|result| self.0[result.0 as usize] != Use::None)
    }

    /// Whether a value has just one use, which runs as often as its definition does.
    pub fn is_used_beside(&self, value: ValueId) -> bool {
        self.0[value.0 as usize] == Use::Beside
    }

    fn visit(&mut self, block: &Block, depth: usize, yields: bool) {
        self.add(if yields { &block.yields } else { &[] }, depth);
        for inst in block.insts.iter().rev() {
            if !self.needs(inst) {
                continue;
            }
            for result in &inst.results {
                let used = &mut self.0[result.0 as usize];
                *used = if *used == Use::Once(depth) { Use::Beside } else { *used };
            }
            inst.op.blocks().iter().for_each(|inner| self.visit(inner, depth + 1, true));
            self.add(&inst.args, depth);
        }
    }

    fn add(&mut self, values: &[ValueId], depth: usize) {
        for value in values {
            let used = &mut self.0[value.0 as usize];
            *used = if *used == Use::None { Use::Once(depth) } else { Use::Other };
        }
    }
}
