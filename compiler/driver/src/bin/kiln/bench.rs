//! `kiln bench`

#[path = "../kiln-bench/measurement.rs"]
pub mod measurement;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Args;
use itertools::Itertools;
use kiln::graph::Model;
use kiln::runtime::Library;
use kiln::tensor::Datum;
use kiln::{Options, Signature};

use crate::arguments::{BindingArgs, CodeArgs, RunArgs};
use crate::failure::Failure;
use crate::files::{is_library, scratch_folder, write_archive};
use crate::run::specialised;
use crate::table::table;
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
    /// Also time each kernel, in further calls
    #[arg(long)]
    profile: bool,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    bindings: BindingArgs,
    #[command(flatten)]
    code: CodeArgs,
}

impl Bench {
    pub fn execute(&self) -> Result<String, Failure> {
        let measurement = if is_library(&self.source) {
            let signature = Signature::from(Library::open(&self.source)?.descriptor());
            let inputs = self.run.read_or_sample(&signature, &self.bindings)?;
            measure(&self.source, signature.arrange(&inputs)?, self.run.threads, self.profile)?
        } else {
            measure_model(kiln::load(&self.source)?, &self.run, &self.bindings, &self.code.options()?, self.profile)?
        };
        Ok(if self.json { serde_json::json!(measurement).to_string() + "\n" } else { report(&measurement) })
    }
}

/// Specialises, compiles and times a model.
pub fn measure_model(
    model: Model,
    run: &RunArgs,
    bindings: &BindingArgs,
    options: &Options,
    profile: bool,
) -> Result<Measurement, Failure> {
    let inputs = run.read_or_sample(&Signature::from(&model), bindings)?;
    let (model, inputs) = specialised(model, bindings, &inputs)?;
    let (program, scratch) = (kiln::compile(model, options)?, scratch_folder()?);
    let library = scratch.path().join("libmodel.so");
    program.write(&library)?;
    measure(&library, Signature::from(program.descriptor()).arrange(&inputs)?, run.threads, profile)
}

fn measure(library: &Path, inputs: Vec<Datum>, threads: usize, profile: bool) -> Result<Measurement, Failure> {
    let scratch = scratch_folder()?;
    let archive = scratch.path().join("inputs.npz");
    let numbered = inputs.into_iter().enumerate().map(|(position, value)| (position.to_string(), value));
    write_archive(&numbered.collect(), &archive)?;

    let program = env::current_exe().unwrap_or_default().with_file_name("kiln-bench");
    let mut command = Command::new(&program);
    command.args([library, &archive]).arg(threads.to_string()).args(profile.then_some("--profile"));
    let run = command.output().map_err(|cause| Failure::Tool { program, cause })?;
    let complaint = String::from_utf8_lossy(&run.stderr).trim_end().to_owned();
    match run.status.code() {
        Some(0) => serde_json::from_slice(&run.stdout).map_err(|cause| Failure::Crash(cause.to_string())),
        Some(1) => Err(Failure::Refused(complaint)),
        _ => Err(Failure::Crash(format!("{} {complaint}", run.status))),
    }
}

fn report(measurement: &Measurement) -> String {
    let Measurement { median_ms, min_ms, calls, first_result_ms, peak_mb, kernels } = measurement;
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
    let row = |name: &str, ms: f64, flops: f64, bytes: f64, schedule: &str, nodes: String| {
        let rate = |amount: f64| if ms > 0.0 { format!("{:.1}", amount / ms / 1e6) } else { "-".into() };
        let share = format!("{:.1}%", 100.0 * ms / total_ms.max(f64::MIN_POSITIVE));
        [name.into(), format!("{ms:.4}"), share, rate(flops), rate(bytes), schedule.into(), nodes]
    };
    let rows = kernels.iter().map(|kernel| {
        let rest = (kernel.nodes.len() > NODES_SHOWN).then(|| format!("and {} more", kernel.nodes.len() - NODES_SHOWN));
        let nodes = kernel.nodes.iter().take(NODES_SHOWN).chain(&rest).join(", ");
        row(&kernel.function, kernel.ms, kernel.flops, kernel.bytes, &kernel.schedule, nodes)
    });
    let heading = ["kernel", "ms", "share", "GFLOP/s", "GB/s", "schedule", "nodes"].map(String::from);
    let sum = row("total", total_ms, total(|kernel| kernel.flops), total(|kernel| kernel.bytes), "", String::new());
    table(b"<>>>><<", itertools::chain!([heading], rows, [sum]))
}
