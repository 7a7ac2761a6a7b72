//! How to compile.

use kiln_opencl::DeviceChoice;
use kiln_passes::Pipeline;
use kiln_schedule::{Feedback, Precision, Storage};

use crate::Observer;

/// What runs a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Backend {
    /// Native code, made by LLVM.
    Llvm,
    /// Kernels on an OpenCL device, in a native library.
    #[value(name = "opencl")]
    OpenCl,
    /// The interpreter of loops, which is slow but needs no LLVM.
    Interp,
}

impl Default for Backend {
    fn default() -> Backend {
        if cfg!(feature = "native") { Backend::Llvm } else { Backend::Interp }
    }
}

/// How to compile. The default is the standard pipeline, for the CPU that this process runs on.
#[derive(Clone)]
pub struct Options {
    /// The prefix of the library's symbols, which is made into a C identifier.
    pub name: String,
    /// The passes, which must leave core operators only.
    pub pipeline: Pipeline,
    /// What runs the program.
    pub backend: Backend,
    /// A target triple such as `aarch64-unknown-linux-gnu`, if not this machine's.
    pub triple: Option<String>,
    /// A CPU such as `x86-64-v3`, or several between commas for a library that chooses among them. Without one, native
    /// code is for this machine or else the oldest CPU of [`triple`](Options::triple), and the interpreter runs
    /// unscheduled loops.
    pub cpu: Option<String>,
    /// The device of the OpenCL back end.
    pub device: DeviceChoice,
    /// Which arithmetic may stand in for the model's.
    pub precision: Precision,
    /// Where a native library keeps its weights.
    pub weights: Storage,
    /// The inputs that outputs of the run before feed. Both leave the signature, and live in each context.
    pub state: Vec<Feedback>,
    /// What follows the progress of compiling.
    pub observer: Observer,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            name: "model".into(),
            pipeline: Pipeline::standard(),
            backend: Backend::default(),
            triple: None,
            cpu: None,
            device: DeviceChoice::Best,
            precision: Precision::F32,
            weights: Storage::Auto,
            state: Vec::new(),
            observer: Observer::default(),
        }
    }
}

impl Options {
    /// The unoptimised model in the interpreter, which defines the right results.
    pub fn reference() -> Options {
        Options { pipeline: Pipeline::unoptimised(), backend: Backend::Interp, ..Options::default() }
    }

    /// The passes of the pipeline that the precision allows.
    pub fn passes(&self) -> Pipeline {
        let pipeline = self.pipeline.clone();
        if self.precision == Precision::Exact { pipeline.without("mirror") } else { pipeline }
    }
}
