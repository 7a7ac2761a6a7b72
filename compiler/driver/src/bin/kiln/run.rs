//! `kiln run`

use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;
use kiln::graph::Model;
use kiln::tensor::{Datum, Tensor};
use kiln::{Session, Signature, Values};

use crate::arguments::{BindingArgs, CodeArgs, RunArgs};
use crate::failure::Failure;
use crate::files::{is_library, write_values};
use crate::tvm::{Bundle, LibraryArgs};

/// Run a model or a compiled library once
#[derive(Args)]
#[command(after_help = "\
Examples:
  kiln run resnet.onnx --input image=cat.npy
  kiln run libresnet.so --inputs in.npz -o out.npz
  kiln run model.onnx --inputs test_data_set_0 -o results/
  kiln run graph.json --params graph.params --lib model.so --inputs in.npz")]
pub struct Run {
    /// A model, which is specialised to the inputs, or a .so file that kiln compiled
    #[arg(value_name = "MODEL|LIB")]
    pub source: PathBuf,
    /// A .npz file for the outputs by name, or FOLDER/ for output_N.pb files [default: print a summary]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    bindings: BindingArgs,
    #[command(flatten)]
    code: CodeArgs,
    #[command(flatten)]
    library: LibraryArgs,
}

impl Run {
    pub fn execute(&self) -> Result<String, Failure> {
        if let Some(library) = &self.library.path {
            let bundle = Bundle::read(&self.source, &self.bindings)?;
            let outputs = bundle.run(library, &self.run.read(&bundle.signature)?, self.run.threads)?;
            return self.deliver(&bundle.signature, &outputs);
        }
        let (mut session, inputs) = if is_library(&self.source) {
            self.bindings.forbid()?;
            let session = Session::open(&self.source, self.run.threads)?;
            let inputs = self.run.read(session.signature())?;
            (session, inputs)
        } else {
            let model = self.bindings.read(&self.source)?;
            let inputs = self.run.read(&Signature::from(&model))?;
            let (model, inputs) = specialised(model, &self.bindings, &inputs)?;
            (kiln::compile(model, &self.code.options()?)?.session(self.run.threads)?, inputs)
        };
        let outputs = session.run(&inputs)?;
        self.deliver(session.signature(), &outputs)
    }

    fn deliver(&self, signature: &Signature, outputs: &Values) -> Result<String, Failure> {
        let Some(path) = &self.output else {
            return Ok(outputs
                .iter()
                .map(|(name, datum)| format!("{}: {}\n", name.escape_debug(), summary(datum)))
                .collect());
        };
        write_values(signature, outputs, path)?;
        Ok(String::new())
    }
}

/// The model fixed by the options and then by the inputs, and the inputs that it still takes.
pub fn specialised(model: Model, bindings: &BindingArgs, inputs: &Values) -> kiln::Result<(Model, Values)> {
    let bound = bindings.apply(model)?;
    let model = kiln::specialise(&bound, &kiln::inputs_of(&bound, inputs))?;
    let inputs = kiln::inputs_of(&model, inputs);
    Ok((model, inputs))
}

fn summary(datum: &Datum) -> String {
    match datum {
        Datum::Tensor(tensor) => tensor_summary(tensor),
        Datum::Sequence(items) => format!("seq({})", items.iter().map(summary).format("; ")),
        Datum::Optional(item) => item.as_deref().map_or("none".into(), summary),
    }
}

fn tensor_summary(tensor: &Tensor) -> String {
    const SHOWN: usize = 8;
    let elements = kiln::numbers(tensor).unwrap_or_default();
    let text =
        |&number: &f64| if tensor.dtype().is_float() { format!("{:?}", number as f32) } else { number.to_string() };
    let first = elements.iter().take(SHOWN).map(text).join(", ");
    match elements.iter().minmax().into_option() {
        Some((least, greatest)) if elements.len() > SHOWN => {
            let mean = (elements.iter().sum::<f64>() / elements.len() as f64) as f32;
            format!("{} [{first}, ...] min {}, mean {mean:?}, max {}", tensor.ty(), text(least), text(greatest))
        }
        _ => format!("{} [{first}]", tensor.ty()),
    }
}
