//! Loops and branches. The values that they carry or give are variables, which are assigned at the end of a block.

use itertools::{Itertools, izip};
use kiln_loops::{Block, Scalar};

use super::body::Body;
use super::term::pieces;
use super::value::Value;
use crate::Result;

impl Body<'_, '_> {
    pub fn counted_loop(&mut self, body: &Block, args: &[Value]) -> Result<Vec<Value>> {
        let (start, end, step) = (&args[0], self.named(&args[1]), self.named(&args[2]));
        let (carried, name) = (self.variables(&args[3..]), self.fresh_name());
        let [first, end, stride] = [start, &end, &step].map(Value::term);
        self.line(format_args!("for (long {name} = {}; {name} < {end}; {name} += {stride}) {{", first.assigned()));
        let index = Value { zeros: start.zeros.min(step.zeros), ..Value::scalar(Scalar::I64, name) };
        self.inner(body, &[&[index], &carried[..]].concat(), |this, next| this.assign(&carried, next))?;
        self.line("}");
        Ok(carried)
    }

    pub fn repeat(&mut self, body: &Block, initial: &[Value]) -> Result<Vec<Value>> {
        let state = self.variables(&[&[Value::constant(Scalar::Bool.into(), 1)], initial].concat());
        self.line(format_args!("while ({}) {{", state[0].term()));
        self.inner(body, &state[1..], |this, next| this.assign(&state, next))?;
        self.line("}");
        Ok(state[1..].to_vec())
    }

    pub fn branch(&mut self, condition: &Value, [then, otherwise]: &[Block; 2]) -> Result<Vec<Value>> {
        let mut results = Vec::new();
        for ty in then.yields.iter().map(|&id| self.function.type_of(id)).collect_vec() {
            let result = Value::build(ty, |_, _, _| self.fresh_name());
            for (name, (_, piece)) in izip!(&result.terms, pieces(ty)) {
                self.line(format_args!("{}{name};", result.declarator(piece)));
            }
            results.push(result);
        }
        self.line(format_args!("if ({}) {{", condition.term().bare()));
        self.inner(then, &[], |this, values| this.assign(&results, values))?;
        if *otherwise != Block::default() {
            self.line("} else {");
            self.inner(otherwise, &[], |this, values| this.assign(&results, values))?;
        }
        self.line("}");
        Ok(results)
    }

    /// Writes a block one level in, and hands `end` what it yields unless it leaves the function.
    fn inner(
        &mut self,
        block: &Block,
        params: &[Value],
        end: impl Fn(&mut Self, &[Value]) -> Result<()>,
    ) -> Result<()> {
        self.depth += 1;
        self.block(block, params)?;
        if !block.returns() {
            end(self, &self.lookup(&block.yields))?;
        }
        self.depth -= 1;
        Ok(())
    }

    /// Variables that start with these values.
    fn variables(&mut self, initial: &[Value]) -> Vec<Value> {
        initial.iter().map(|value| Value { constant: None, zeros: 0, ..self.copy(value) }).collect()
    }

    /// Sets all the variables at once.
    fn assign(&mut self, variables: &[Value], values: &[Value]) -> Result<()> {
        if izip!(variables, values).any(|(variable, value)| variable.space != value.space) {
            return Err(self.refusal("a pointer into two kinds of memory"));
        }
        let names = variables.iter().flat_map(|variable| &variable.terms).collect_vec();
        let (mut earlier, mut terms) = (0, Vec::new());
        for value in values {
            // A value that reads a variable which is set before its own has to be saved.
            let is_stale = value.terms.iter().enumerate().any(|(piece, term)| {
                let mut words = term.assigned().split(|c: char| !c.is_ascii_alphanumeric());
                words.any(|word| names[..earlier + piece].iter().any(|name| name.assigned() == word))
            });
            terms.extend(if is_stale { self.copy(value).terms } else { value.terms.clone() });
            earlier += value.terms.len();
        }
        for (name, term) in izip!(names, &terms).filter(|(name, term)| name != term) {
            self.line(format_args!("{name} = {};", term.assigned()));
        }
        Ok(())
    }
}
