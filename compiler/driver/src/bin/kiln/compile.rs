//! `kiln compile`

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use itertools::Itertools;
use kiln::graph::Model;
use kiln::{Backend, Feedback, Layer, Options, Program, Signature, Storage, Tuning};

use crate::arguments::{BindingArgs, CodeArgs};
use crate::failure::Failure;
use crate::files::{deliver, has_extension, read_values};

/// Compile a model to a native library and a C header
#[derive(Args)]
#[command(after_help = "\
Examples:
  kiln compile resnet.onnx -o libresnet.so --dim batch=1
  kiln compile resnet.onnx -o libresnet.a --cpu x86-64-v2,x86-64-v3,x86-64-v4
  kiln compile resnet.onnx -o libresnet.so --precision int8 --inputs in.npz --tolerance 0.01
  kiln compile resnet.onnx -o resnet.wasm
  kiln compile decoder.onnx -o libdecoder.so --state 'past_key_values.*=present.*'
  kiln compile resnet.onnx --cpu x86-64-v3 --emit asm")]
pub struct Compile {
    /// A .onnx file, or ONNX text
    pub model: PathBuf,
    /// libNAME.so, libNAME.a, NAME.o, NAME.lib or NAME.obj, with NAME.h beside it; or NAME.wasm, with NAME.mjs
    #[arg(short, long, value_name = "FILE", required_unless_present = "emit")]
    output: Option<PathBuf>,
    /// Show a stage as text instead, on standard output unless there is -o
    #[arg(long, value_enum, value_name = "STAGE")]
    emit: Option<Emit>,
    /// Where the library keeps its weights
    #[arg(long, value_enum, value_name = "PLACE", default_value = "auto")]
    weights: Weights,
    /// Keep an output in the context, as an input of the next run; a * stands for the same text in both names
    #[arg(long, value_name = "INPUT=OUTPUT")]
    state: Vec<Feedback>,
    /// Keep layers in float32 until the outputs for --inputs have at most this relative L2 error
    #[arg(long, value_name = "X", requires = "inputs", value_parser = tolerance)]
    tolerance: Option<f64>,
    /// Data on which to measure the error of --precision: a .npz file, or a folder of input_N.pb files
    #[arg(long, value_name = "IN")]
    inputs: Option<PathBuf>,
    #[command(flatten)]
    bindings: BindingArgs,
    #[command(flatten)]
    code: CodeArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Emit {
    /// The graph after the passes
    Ir,
    /// Scheduled loops and the host program
    Loops,
    /// Optimised LLVM IR
    Llvm,
    /// Assembly
    Asm,
    /// The OpenCL C of the device's kernels
    Opencl,
}

#[derive(Clone, Copy, ValueEnum)]
enum Weights {
    /// In the library up to 2 GB, and in a file past that
    Auto,
    /// In the library
    Embedded,
    /// In NAME.weights, beside the library
    File,
}

impl Compile {
    pub fn execute(&self) -> Result<String, Failure> {
        let mut model = self.bindings.load(&self.model)?;
        let options = self.options()?;
        let text = match (self.emit, &self.output) {
            (Some(Emit::Ir), _) => {
                options.observer.run_passes(&options.passes(), &mut model)?;
                kiln::print(&model)
            }
            (Some(Emit::Loops), _) => self.compile(model, &options)?.module().to_string(),
            (Some(Emit::Llvm), _) => self.compile(model, &options)?.llvm_ir()?,
            (Some(Emit::Asm), _) => self.compile(model, &options)?.assembly()?,
            (Some(Emit::Opencl), _) => {
                self.compile(model, &Options { backend: Backend::OpenCl, ..options })?.opencl_source()?.into()
            }
            (None, library) => {
                self.compile(model, &options)?.write(library.as_ref().expect("clap requires -o without --emit"))?;
                return Ok(String::new());
            }
        };
        deliver(text, self.output.as_deref())
    }

    /// With inputs, it tells of the error on standard error, which leaves standard output to `--emit`.
    fn compile(&self, model: Model, options: &Options) -> Result<Program, Failure> {
        let Some(path) = &self.inputs else { return Ok(kiln::compile(model, options)?) };
        let inputs =
            read_values(&self.bindings.read(&self.model).map(|whole| Signature::from(&whole))?, Some(path), &[])?;
        let inputs = kiln::inputs_of(&model, &inputs);
        let (program, tuning) = kiln::compile_within(model, options, &inputs, self.tolerance.unwrap_or(f64::INFINITY))?;
        eprint!("{}", report(&tuning));
        Ok(program)
    }

    fn options(&self) -> kiln::Result<Options> {
        let (options, file) = (self.code.options()?, self.output.as_ref().unwrap_or(&self.model));
        Ok(Options {
            name: kiln::library_name(file),
            triple: options.triple.or_else(|| has_extension(file, "wasm").then(|| "wasm32".into())),
            weights: match self.weights {
                Weights::Auto => Storage::Auto,
                Weights::Embedded => Storage::Embedded,
                Weights::File => Storage::File,
            },
            state: self.state.clone(),
            ..options
        })
    }
}

fn tolerance(text: &str) -> Result<f64, String> {
    text.parse().ok().filter(|&bound| bound >= 0.0).ok_or_else(|| "expected a number that is not negative".into())
}

fn report(Tuning { initial_error, error, layers, unrounded }: &Tuning) -> String {
    let initial = format!("error {initial_error:.1e} with none of {layers} layers kept in float32\n");
    if unrounded.is_empty() {
        return initial;
    }
    let (count, share) = (unrounded.len(), 100.0 * unrounded.iter().map(|layer| layer.share).sum::<f64>());
    let line = |Layer { nodes, error, .. }: &Layer| {
        let names = nodes.iter().map(|node| format!("{:?} ({})", node.name, node.op_type.escape_debug()));
        format!("  {error:.1e}  {}\n", names.format(", "))
    };
    let chosen = format!("error {error:.1e} with {count} kept, which do {share:.0}% of the multiplications");
    format!("{initial}{chosen}; each alone would add:\n{}", unrounded.iter().map(line).join(""))
}
