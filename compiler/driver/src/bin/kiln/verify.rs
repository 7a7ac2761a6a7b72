//! `kiln verify`

use std::path::PathBuf;

use clap::Args;
use kiln::{Cause, Departure, Signature, Verdict};

use crate::arguments::{BindingArgs, CodeArgs, RunArgs};
use crate::failure::Failure;
use crate::run::specialised;

/// Compare the compiled model with the unoptimised one in the interpreter, and name the first node that differs
#[derive(Args)]
#[command(after_help = "\
Without inputs it makes up random ones, in which a dim that --shape and --dim leave open is 1.

Example:
  kiln verify minilm.onnx --inputs in.npz --dynamic")]
pub struct Verify {
    /// A .onnx file, or ONNX text
    pub model: PathBuf,
    /// The greatest L2 norm of an output's error, over that of the output
    #[arg(long, value_name = "X", default_value_t = kiln::testing::TOLERANCE)]
    tolerance: f64,
    /// Compile as `kiln compile` does, without specialising to the inputs
    #[arg(long)]
    dynamic: bool,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    bindings: BindingArgs,
    #[command(flatten)]
    code: CodeArgs,
}

impl Verify {
    pub fn execute(&self) -> Result<String, Failure> {
        let model = self.bindings.read(&self.model)?;
        let inputs = self.run.read_or_sample(&Signature::from(&model), &self.bindings)?;
        let (model, inputs) = if self.dynamic {
            let model = self.bindings.apply(model)?;
            let inputs = kiln::inputs_of(&model, &inputs);
            (model, inputs)
        } else {
            specialised(model, &self.bindings, &inputs)?
        };
        let Verdict { error, departure } =
            kiln::verify(&model, &inputs, &self.code.options()?, self.run.threads, self.tolerance)?;
        let outputs = format!("the outputs differ from the interpreter's by {error:.1e}");
        let Some(Departure { node, error: first, cause }) = departure else {
            return if error > self.tolerance {
                Err(Failure::Miscompiled(outputs))
            } else {
                Ok(format!("ok: {outputs}\n"))
            };
        };
        let finding = format!("{outputs}; the first value to differ, by {first:.1e}, is that of {node}");
        match cause {
            Cause::Rounding => Ok(format!("{finding}\nits kernel is right, and only amplifies earlier rounding\n")),
            Cause::Pass(pass) => Err(Failure::Miscompiled(format!("{finding}; the pass {pass:?} changes it"))),
            Cause::CodeGeneration => {
                Err(Failure::Miscompiled(format!("{finding}; the passes keep it, so its schedule or code is wrong")))
            }
        }
    }
}
