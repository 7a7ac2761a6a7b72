//! `kiln bench`

mod limits;
#[path = "../kiln-bench/measurement.rs"]
pub mod measurement;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use clap::Args;
use itertools::Itertools;
use kiln::formats::Scratch;
use kiln::graph::Model;
use kiln::runtime::Library;
use kiln::tensor::Datum;
use kiln::{Options, Program, Signature, Values};

use crate::arguments::{BindingArgs, CodeArgs, RunArgs};
use crate::failure::Failure;
use crate::files::{is_library, write_archive};
use crate::run::specialised;
use crate::table::table;
use crate::tvm::{self, Bundle, LibraryArgs};
use measurement::{KernelTime, Measurement};

/// Time a model or a compiled library
#[derive(Args)]
#[command(after_help = "\
Without inputs it makes up random ones, in which a dim that --shape and --dim leave open is 1.

Examples:
  kiln bench resnet.onnx --threads 1 --profile
  kiln bench libminilm.so --inputs in.npz --json")]
pub struct Bench {
    /// A model, which is specialised to the inputs, or a .so file that kiln compiled
    #[arg(value_name = "MODEL|LIB")]
    pub source: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    bindings: BindingArgs,
    #[command(flatten)]
    code: CodeArgs,
    #[command(flatten)]
    library: LibraryArgs,
}

/// What to time, and for how long.
#[derive(Args, Clone, Copy)]
pub struct Timing {
    /// Also time each kernel, in further calls, and compare it with what this machine can do
    #[arg(long)]
    profile: bool,
    /// The least time to spend on calls
    #[arg(long, value_name = "S", default_value_t = Timing::PROFILE.seconds, value_parser = seconds)]
    seconds: f64,
}

impl Timing {
    /// Each kernel, for the default time.
    pub const PROFILE: Timing = Timing { profile: true, seconds: 1.5 };
    /// Each kernel, over the least number of calls.
    const GLANCE: Timing = Timing { profile: true, seconds: 0.0 };
}

fn seconds(text: &str) -> Result<f64, String> {
    let seconds = text.parse().ok().filter(|&seconds| Duration::try_from_secs_f64(seconds).is_ok());
    seconds.ok_or_else(|| format!("{text:?} is not a number of seconds"))
}

impl Bench {
    pub fn execute(&self) -> Result<String, Failure> {
        let measurement = match &self.library.path {
            Some(library) => self.measure_bundle(library)?,
            None => self.measure_own_code()?,
        };
        Ok(if self.json { serde_json::json!(measurement).to_string() + "\n" } else { report(&measurement) })
    }

    fn measure_bundle(&self, library: &Path) -> Result<Measurement, Failure> {
        let bundle = Bundle::read(&self.source, &self.bindings)?;
        let arguments = bundle.arguments(&self.run.read_or_sample(&bundle.signature, &self.bindings)?)?;
        let code = [Path::new("--tvm"), &self.source, library];
        measure_apart(&code, &tvm::values(arguments), self.run.threads, self.timing).map_err(|failure| match failure {
            Failure::Crash(cause) => Failure::Refused(format!("{} crashed: {cause}", library.display())),
            failure => failure,
        })
    }

    fn measure_own_code(&self) -> Result<Measurement, Failure> {
        let mut measurement = if is_library(&self.source) {
            let signature = Signature::from(Library::open(&self.source)?.descriptor());
            let inputs = self.run.read_or_sample(&signature, &self.bindings)?;
            measure(&self.source, signature.arrange(&inputs)?, self.run.threads, self.timing)?
        } else {
            measure_model(
                self.bindings.read(&self.source)?,
                &self.run,
                &self.bindings,
                &self.code.options()?,
                self.timing,
            )?
        };
        limits::add_limits(&mut measurement, self.run.threads)?;
        Ok(measurement)
    }
}

/// Specialises, compiles and times a model.
pub fn measure_model(
    model: Model,
    run: &RunArgs,
    bindings: &BindingArgs,
    options: &Options,
    timing: Timing,
) -> Result<Measurement, Failure> {
    let inputs = run.read_or_sample(&Signature::from(&model), bindings)?;
    let (model, inputs) = specialised(model, bindings, &inputs)?;
    let program = kiln::compile(model, options)?;
    measure_program(&program, Signature::from(program.descriptor()).arrange(&inputs)?, run.threads, timing)
}

fn measure_program(
    program: &Program,
    inputs: Vec<Datum>,
    threads: usize,
    timing: Timing,
) -> Result<Measurement, Failure> {
    let scratch = Scratch::temporary()?;
    let library = scratch.path().join("libmodel.so");
    program.write(&library)?;
    measure(&library, inputs, threads, timing)
}

fn measure(library: &Path, inputs: Vec<Datum>, threads: usize, timing: Timing) -> Result<Measurement, Failure> {
    let numbered = inputs.into_iter().enumerate().map(|(position, value)| (position.to_string(), value));
    measure_apart(&[library], &numbered.collect(), threads, timing)
}

/// Runs `kiln-bench`, whose first arguments say what `code` it times.
fn measure_apart(code: &[&Path], inputs: &Values, threads: usize, timing: Timing) -> Result<Measurement, Failure> {
    let scratch = Scratch::temporary()?;
    let archive = scratch.path().join("inputs.npz");
    write_archive(inputs, &archive)?;

    let program = env::current_exe().unwrap_or_default().with_file_name("kiln-bench");
    let mut command = Command::new(&program);
    command.args(code).arg(&archive).args([threads.to_string(), timing.seconds.to_string()]);
    command.args(timing.profile.then_some("--profile"));
    let run = command.output().map_err(|cause| Failure::Tool { program, cause })?;
    let complaint = String::from_utf8_lossy(&run.stderr).trim_end().to_owned();
    match run.status.code() {
        Some(0) => serde_json::from_slice(&run.stdout).map_err(|cause| Failure::Crash(cause.to_string())),
        Some(1) => Err(Failure::Refused(complaint)),
        _ => Err(Failure::Crash(format!("{} {complaint}", run.status))),
    }
}

fn report(measurement: &Measurement) -> String {
    let Measurement { median_ms, min_ms, calls, first_result_ms, peak_mb, kernels, .. } = measurement;
    let profile = if kernels.is_empty() { String::new() } else { profile(kernels) + "\n" };
    format!(
        "{profile}\
         median        {median_ms:.4} ms over {calls} calls (least {min_ms:.4} ms)\n\
         first result  {first_result_ms:.2} ms\n\
         peak memory   {peak_mb:.0} MB\n"
    )
}

fn profile(kernels: &[KernelTime]) -> String {
    const NODES_SHOWN: usize = 4;
    let total = |field: fn(&KernelTime) -> f64| kernels.iter().map(field).sum::<f64>();
    let total_ms = total(|kernel| kernel.ms);
    let row = |kernel: &KernelTime| {
        let KernelTime { function, schedule, nodes, ms, flops, bytes, limit_ms, .. } = kernel;
        let per_time = |amount: f64| (*ms > 0.0).then(|| amount / ms);
        let rate = |amount: f64| per_time(amount).map_or("-".into(), |rate| format!("{:.1}", rate / 1e6));
        let share = format!("{:.1}%", 100.0 * ms / total_ms.max(f64::MIN_POSITIVE));
        let of_limit = limit_ms.and_then(per_time).map_or("-".into(), |share| format!("{:.0}%", 100.0 * share));
        let rest = (nodes.len() > NODES_SHOWN).then(|| format!("and {} more", nodes.len() - NODES_SHOWN));
        let nodes = nodes.iter().take(NODES_SHOWN).chain(&rest).join(", ");
        [function.clone(), format!("{ms:.4}"), share, rate(*flops), rate(*bytes), of_limit, schedule.clone(), nodes]
    };
    let heading = ["kernel", "ms", "share", "GFLOP/s", "GB/s", "of limit", "schedule", "nodes"].map(String::from);
    let sum = KernelTime {
        function: "total".into(),
        ms: total_ms,
        flops: total(|kernel| kernel.flops),
        bytes: total(|kernel| kernel.bytes),
        limit_ms: kernels.iter().filter(|kernel| kernel.launches > 0.0).map(|kernel| kernel.limit_ms).sum(),
        ..KernelTime::default()
    };
    table(b"<>>>>><<", itertools::chain!([heading], kernels.iter().chain([&sum]).map(row)))
}
