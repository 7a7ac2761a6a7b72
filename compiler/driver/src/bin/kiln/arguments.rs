//! The options that several commands share.

use std::path::{Path, PathBuf};

use clap::Args;
use itertools::Itertools;
use kiln::graph::{Model, Type};
use kiln::opencl::DeviceChoice;
use kiln::passes::Registry;
use kiln::tensor::Tensor;
use kiln::{Backend, Bindings, Options, Precision, Signature, Values};

use crate::failure::Failure;
use crate::files::{read_tensor, read_values};

/// What to fix at compile time.
#[derive(Args)]
#[command(next_help_heading = "Specialising")]
pub struct BindingArgs {
    /// Fix the shape of an input, as in x=1x3x224x224
    #[arg(long = "shape", value_name = "INPUT=SHAPE", value_parser = assignment(shape))]
    shapes: Vec<(String, Vec<usize>)>,
    /// Fix a named dim, as in batch=1
    #[arg(long = "dim", value_name = "NAME=SIZE", value_parser = assignment(size))]
    dims: Vec<(String, usize)>,
    /// Make an input a constant, as in sr=16000, axes=0,2 or mask=mask.npy
    #[arg(long = "const", value_name = "INPUT=VALUE", value_parser = assignment(constant))]
    constants: Vec<(String, Constant)>,
    /// Make every input that has an initializer a constant
    #[arg(long)]
    freeze: bool,
    /// Define custom operators by the ONNX functions in a text file
    #[arg(long = "define", value_name = "FILE")]
    definitions: Vec<PathBuf>,
    /// The weights of a TVM graph: a params file or a .npz file
    #[arg(long, value_name = "FILE", help_heading = "TVM")]
    pub params: Option<PathBuf>,
}

#[derive(Clone)]
enum Constant {
    File(PathBuf),
    Integers(Vec<i64>),
    Floats(Vec<f64>),
}

impl BindingArgs {
    fn is_empty(&self) -> bool {
        self.shapes.is_empty() && self.dims.is_empty() && self.constants.is_empty() && !self.freeze
    }

    /// For a library, in which nothing is left to fix.
    pub fn forbid(&self) -> Result<(), Failure> {
        if self.params.is_some() { Err(kiln::Error::NotTvm.into()) } else { self.forbid_specialising() }
    }

    /// For a compiled TVM graph, which still takes its params.
    pub fn forbid_specialising(&self) -> Result<(), Failure> {
        if self.is_empty() && self.definitions.is_empty() { Ok(()) } else { Err(Failure::AlreadyCompiled) }
    }

    fn bindings(&self, signature: &Signature) -> kiln::Result<Bindings> {
        let constant = |(name, constant): &(String, Constant)| -> kiln::Result<_> {
            Ok((name.clone(), constant.tensor(signature.input(name)?)?))
        };
        Ok(Bindings {
            shapes: self.shapes.iter().cloned().collect(),
            dims: self.dims.iter().cloned().collect(),
            constants: self.constants.iter().map(constant).try_collect()?,
            freeze: self.freeze,
        })
    }

    pub fn apply(&self, mut model: Model) -> kiln::Result<Model> {
        for file in &self.definitions {
            kiln::load_functions(file)?.into_iter().for_each(|function| model.define_function(function));
        }
        if self.is_empty() { Ok(model) } else { self.bindings(&(&model).into())?.apply(&model) }
    }

    pub fn load(&self, path: &Path) -> kiln::Result<Model> {
        self.apply(self.read(path)?)
    }

    /// The model with its params, but with nothing fixed yet.
    pub fn read(&self, path: &Path) -> kiln::Result<Model> {
        match &self.params {
            Some(params) => Ok(kiln::tvm::import(&kiln::load_tvm_graph(path)?, &crate::tvm::read_params(params)?)?),
            None => kiln::load(path),
        }
    }
}

impl Constant {
    /// Numbers take the declared shape if they fill it, and are a vector otherwise.
    fn tensor(&self, declared: &Type) -> kiln::Result<Tensor> {
        let ty = declared.as_tensor();
        let vector = match self {
            Constant::File(path) => return read_tensor(path),
            Constant::Integers(numbers) if ty.is_some_and(|ty| ty.dtype.is_float()) => {
                Tensor::vector(&numbers.iter().map(|&number| number as f64).collect_vec())
            }
            Constant::Integers(numbers) => Tensor::vector(numbers),
            Constant::Floats(numbers) => Tensor::vector(numbers),
        };
        Ok(ty.and_then(|ty| vector.reshaped(ty.shape.to_static()?).ok()).unwrap_or(vector))
    }
}

/// What to compile for.
#[derive(Args)]
#[command(next_help_heading = "Compiling")]
pub struct CodeArgs {
    /// What runs the program
    #[arg(long, value_enum, default_value_t)]
    backend: Backend,
    /// A target triple, as in aarch64-linux-gnu or wasm32 [default: this machine's]
    #[arg(long, value_name = "TRIPLE")]
    target: Option<String>,
    /// A CPU, as in x86-64-v3, or several for the library to choose among [default: this one]
    #[arg(long, value_name = "NAME[,NAME]")]
    cpu: Option<String>,
    /// An OpenCL device from `kiln devices`, or gpu for one that this machine need not have [default: the first GPU]
    #[arg(long, value_name = "N|gpu")]
    device: Option<DeviceChoice>,
    /// Which arithmetic may stand in for the model's
    #[arg(long, value_enum, default_value = "f32")]
    precision: PrecisionArg,
    /// The passes to run; `kiln opt --list` names them
    #[arg(long, value_name = "A,B", default_value = "standard")]
    passes: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum PrecisionArg {
    /// Ordinary sums of products only
    Exact,
    /// Any method that is as accurate as float32
    F32,
    /// Products of factors rounded to 16 bits
    Fast,
    /// Products of weights and data rounded to 8 bits
    Int8,
}

impl CodeArgs {
    pub fn options(&self) -> kiln::Result<Options> {
        Ok(Options {
            pipeline: Registry::default().pipeline(&self.passes)?,
            backend: self.backend,
            triple: self.target.clone(),
            cpu: self.cpu.clone(),
            device: self.device.clone().unwrap_or_default(),
            precision: match self.precision {
                PrecisionArg::Exact => Precision::Exact,
                PrecisionArg::F32 => Precision::F32,
                PrecisionArg::Fast => Precision::Fast,
                PrecisionArg::Int8 => Precision::Int8,
            },
            observer: crate::progress::observer(),
            ..Options::default()
        })
    }
}

/// What to run on.
#[derive(Args)]
#[command(next_help_heading = "Running")]
pub struct RunArgs {
    /// A .npz file of inputs by name, or a folder of input_N.pb files by position
    #[arg(long, value_name = "IN")]
    inputs: Option<PathBuf>,
    /// One input, from a .npy or .pb file
    #[arg(long = "input", value_name = "INPUT=FILE", value_parser = assignment(|file| Ok(PathBuf::from(file))))]
    files: Vec<(String, PathBuf)>,
    /// The number of threads; 0 is one for each core
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub threads: usize,
}

impl RunArgs {
    /// The inputs that were given or, if none was, made-up ones in which open dims are 1.
    pub fn read_or_sample(&self, signature: &Signature, bindings: &BindingArgs) -> Result<Values, Failure> {
        if self.inputs.is_some() || !self.files.is_empty() {
            return self.read(signature);
        }
        Ok(signature.sample(&bindings.bindings(signature)?, 1, 0)?)
    }

    pub fn read(&self, signature: &Signature) -> Result<Values, Failure> {
        read_values(signature, self.inputs.as_deref(), &self.files)
    }
}

/// Parses `NAME=VALUE`. The name may itself hold `=`.
fn assignment<T>(value: fn(&str) -> Result<T, String>) -> impl Fn(&str) -> Result<(String, T), String> + Clone {
    move |text| {
        let (name, text) = text.rsplit_once('=').ok_or("expected NAME=VALUE")?;
        Ok((name.into(), value(text)?))
    }
}

fn size(text: &str) -> Result<usize, String> {
    let size = text.parse().ok().filter(|&size| size <= kiln::tensor::Dim::LIMIT as usize);
    size.ok_or_else(|| format!("{text:?} is not a size"))
}

fn shape(text: &str) -> Result<Vec<usize>, String> {
    text.split_terminator(['x', ',']).map(size).collect()
}

fn constant(text: &str) -> Result<Constant, String> {
    let items = || text.split_terminator(',').map(str::trim);
    let integer = |item: &str| item.parse().or_else(|_| item.parse::<bool>().map(i64::from));
    if text.ends_with(".npy") {
        Ok(Constant::File(text.into()))
    } else if let Ok(integers) = items().map(integer).collect() {
        Ok(Constant::Integers(integers))
    } else {
        let floats = items().map(str::parse).try_collect();
        floats.map(Constant::Floats).map_err(|_| "expected numbers between commas, or a .npy file".into())
    }
}
