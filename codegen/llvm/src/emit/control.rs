//! Structured control flow as basic blocks.

use inkwell::basic_block::BasicBlock;
use inkwell::values::{BasicValue, PhiValue};
use itertools::Itertools;
use kiln_loops::{Architecture, BinaryOp, Block, CompareOp, Scalar, Type};

use super::Emitter;
use super::values::Value;
use crate::Result;

/// A basic block that takes values from those that jump to it.
struct Join<'c> {
    block: BasicBlock<'c>,
    phis: Vec<PhiValue<'c>>,
    values: Vec<Value<'c>>,
}

impl<'c> Emitter<'c, '_> {
    /// The test comes last, behind a guard, so that an iteration takes one jump.
    pub fn counted_loop(&mut self, body: &Block, args: &[Value<'c>]) -> Result<Vec<Value<'c>>> {
        let (start, end, step, initial) = (args[0], args[1], args[2], &args[3..]);
        let carried = types(initial);
        let (header, exit) = (self.join(&[&[start.ty], &carried[..]].concat())?, self.join(&carried)?);
        let test = |this: &Self, index, values: &[Value<'c>]| {
            let inside = this.compare(CompareOp::Lt, index, end)?;
            this.fork(inside, (&header, &[&[index], values].concat()), (&exit, values))
        };
        test(self, start, initial)?;
        let next = self.block(body, self.enter(&header), &carried)?;
        test(self, self.binary(BinaryOp::Add, header.values[0], step)?, &next)?;
        Ok(self.enter(&exit).to_vec())
    }

    pub fn repeat(&mut self, body: &Block, initial: &[Value<'c>]) -> Result<Vec<Value<'c>>> {
        let carried = types(initial);
        let (header, exit) = (self.join(&carried)?, self.join(&carried)?);
        self.jump(&header, initial)?;
        let yields = self.block(body, self.enter(&header), &[&[Scalar::Bool.into()], &carried[..]].concat())?;
        self.fork(yields[0], (&header, &yields[1..]), (&exit, &yields[1..]))?;
        Ok(self.enter(&exit).to_vec())
    }

    pub fn branch(&mut self, condition: Value<'c>, branches: &[Block; 2], results: &[Type]) -> Result<Vec<Value<'c>>> {
        let (starts, end) = ([self.join(&[])?, self.join(&[])?], self.join(results)?);
        self.fork(condition, (&starts[0], &[]), (&starts[1], &[]))?;
        for (start, branch) in starts.iter().zip(branches) {
            let yields = self.block(branch, self.enter(start), results)?;
            self.jump(&end, &yields)?;
        }
        Ok(self.enter(&end).to_vec())
    }

    pub fn when(&self, condition: Value<'c>, body: impl FnOnce() -> Result<()>) -> Result<()> {
        let (then, end) = (self.join(&[])?, self.join(&[])?);
        self.fork(condition, (&then, &[]), (&end, &[]))?;
        self.enter(&then);
        body()?;
        self.jump(&end, &[])?;
        self.enter(&end);
        Ok(())
    }

    pub fn leave(&self, result: Option<&Value<'c>>) -> Result<()> {
        self.builder.build_return(result.map(|value| &value.llvm as &dyn BasicValue))?;
        Ok(())
    }

    /// Carries on in a block that nothing reaches, so that the enclosing construct can be closed as usual.
    pub fn leave_early(&self, result: Option<&Value<'c>>) -> Result<()> {
        self.leave(result)?;
        self.builder.position_at_end(self.context.append_basic_block(self.function, ""));
        Ok(())
    }

    pub fn pause(&self) -> Result<()> {
        const YIELD: i64 = 1;
        match self.architecture() {
            Architecture::X86_64 => self.call_intrinsic("llvm.x86.sse2.pause", &[], &[]).map(drop),
            Architecture::Aarch64 => {
                self.call_intrinsic("llvm.aarch64.hint", &[], &[self.int(Scalar::I32, YIELD).llvm]).map(drop)
            }
            Architecture::CortexM | Architecture::Wasm32 => Ok(()),
        }
    }

    fn current_block(&self) -> BasicBlock<'c> {
        self.builder.get_insert_block().expect("the builder is positioned before anything is emitted")
    }

    fn join(&self, types: &[Type]) -> Result<Join<'c>> {
        let (current, block) = (self.current_block(), self.context.append_basic_block(self.function, ""));
        self.builder.position_at_end(block);
        let phis: Vec<_> = types.iter().map(|&ty| self.builder.build_phi(self.llvm_type(ty), "")).try_collect()?;
        self.builder.position_at_end(current);
        let values = phis.iter().zip(types).map(|(phi, &ty)| Value::new(phi.as_basic_value(), ty)).collect();
        Ok(Join { block, phis, values })
    }

    /// Continues in `join`, which is placed next so that blocks read in program order.
    fn enter<'j>(&self, join: &'j Join<'c>) -> &'j [Value<'c>] {
        join.block.move_after(self.current_block()).expect("both blocks are in the function");
        self.builder.position_at_end(join.block);
        &join.values
    }

    fn pass(&self, (to, values): (&Join<'c>, &[Value<'c>])) -> BasicBlock<'c> {
        let from = self.current_block();
        to.phis.iter().zip(values).for_each(|(phi, value)| phi.add_incoming(&[(&value.llvm, from)]));
        to.block
    }

    fn jump(&self, to: &Join<'c>, values: &[Value<'c>]) -> Result<()> {
        self.builder.build_unconditional_branch(self.pass((to, values)))?;
        Ok(())
    }

    fn fork(
        &self,
        condition: Value<'c>,
        then: (&Join<'c>, &[Value<'c>]),
        otherwise: (&Join<'c>, &[Value<'c>]),
    ) -> Result<()> {
        self.builder.build_conditional_branch(
            condition.llvm.into_int_value(),
            self.pass(then),
            self.pass(otherwise),
        )?;
        Ok(())
    }
}

fn types(values: &[Value]) -> Vec<Type> {
    values.iter().map(|value| value.ty).collect()
}
