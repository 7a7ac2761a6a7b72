//! Comparing a compiled text model with the unoptimised interpreter.

use kiln::graph::Model;
use kiln::opencl::DeviceChoice;
use kiln::runtime::{RuntimeError, Status};
use kiln::testing::{TOLERANCE, error, parse_with_weights};
use kiln::{Backend, Bindings, Error, Options, Precision, Program};

/// A text model and how to compile it. Inputs whose names begin with `w` are random weights, and the others get
/// random data.
///
/// ```
/// let text = "m (float[n, 40] x, float[40, 24] w) => (y) { y = MatMul (x, w) }";
/// kiln_tests::Check::new(text).cpu("x86-64-v3").threads(2).dim("n", 13).assert_right();
/// ```
#[derive(Clone)]
pub struct Check {
    model: Model,
    options: Options,
    sizes: Bindings,
    threads: usize,
    tolerance: f64,
}

impl Check {
    /// For this machine's CPU and one thread. Text without a header gets one for opset 21.
    #[track_caller]
    pub fn new(text: &str) -> Check {
        let header = if text.trim_start().starts_with('<') { "" } else { crate::models::HEADER };
        let model = parse_with_weights(&format!("{header}{text}")).expect("the text is a model");
        Check { model, options: Options::default(), sizes: Bindings::default(), threads: 1, tolerance: TOLERANCE }
    }

    /// Compiles for a CPU of x86-64.
    pub fn cpu(self, cpu: &str) -> Check {
        self.target("x86_64-unknown-linux-gnu", cpu)
    }

    /// Compiles for a CPU of any architecture.
    pub fn target(mut self, triple: &str, cpu: &str) -> Check {
        (self.options.triple, self.options.cpu) = (Some(triple.into()), Some(cpu.into()));
        self
    }

    /// Compiles for an OpenCL device.
    pub fn opencl(mut self, device: DeviceChoice) -> Check {
        (self.options.backend, self.options.device) = (Backend::OpenCl, device);
        self
    }

    /// Compiles with this precision.
    pub fn precision(mut self, precision: Precision) -> Check {
        self.options.precision = precision;
        self
    }

    /// Runs on this many threads.
    pub fn threads(self, threads: usize) -> Check {
        Check { threads, ..self }
    }

    /// Runs with this size for a named dim, which is still open when compiling. The others are 1.
    pub fn dim(mut self, name: &str, size: usize) -> Check {
        self.sizes.dims.insert(name.into(), size);
        self
    }

    /// Allows this [`kiln::distance`].
    pub fn tolerance(self, tolerance: f64) -> Check {
        Check { tolerance, ..self }
    }

    /// The compiled model, whose descriptor tells which schedules were chosen.
    #[track_caller]
    pub fn program(&self) -> Program {
        kiln::compile(self.model.clone(), &self.options).expect("the model compiles")
    }

    /// Asserts that native code gives the right results. Code that this machine cannot run is interpreted instead.
    #[track_caller]
    pub fn assert_right(&self) {
        let triple = self.options.triple.as_deref();
        if triple.is_some_and(|triple| !triple.starts_with(std::env::consts::ARCH)) {
            return self.assert_right_interpreted();
        }
        match error(&self.model, &self.options, &self.sizes, self.threads) {
            Err(Error::Runtime(RuntimeError::Failed { status: Status::Cpu, .. })) => self.assert_right_interpreted(),
            outcome => self.judge(outcome),
        }
    }

    /// Asserts that the loops scheduled for the CPU give the right results in the interpreter, which checks every
    /// access to memory.
    #[track_caller]
    pub fn assert_right_interpreted(&self) {
        self.judge(error(&self.model, &Options { backend: Backend::Interp, ..self.options.clone() }, &self.sizes, 1));
    }

    #[track_caller]
    fn judge(&self, outcome: kiln::Result<f64>) {
        let setting = format!("on {:?} with {} threads and dims {:?}", self.options.cpu, self.threads, self.sizes.dims);
        match outcome {
            Ok(error) => assert!(error <= self.tolerance, "the results are off by {error:.1e} {setting}"),
            Err(error) => panic!("{error} ({setting})"),
        }
    }
}
