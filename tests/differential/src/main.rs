//! Compares kiln's back ends, and ONNX Runtime, with the unoptimised interpreter on random graphs.

mod campaign;
mod case;
mod executor;
mod generate;
mod judge;
mod report;
mod shrink;
mod subject;
mod worker;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::campaign::{Campaign, Failures};
use crate::executor::Executor;
use crate::generate::Book;
use crate::report::Report;

type Result<T, E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

/// Compares kiln's back ends, and ONNX Runtime, with the unoptimised interpreter on random graphs.
#[derive(Parser)]
struct Arguments {
    /// What to run each graph on: `native`, a CPU, `opencl`, `gpu` or `onnxruntime`, perhaps with `:PRECISION`.
    /// Those that commas join take turns
    executors: Vec<String>,
    /// The seed of the first graph
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// The number of graphs
    #[arg(long, default_value_t = 1000)]
    count: u64,
    /// How many graphs in a hundred have enough work for threads and for the fast kernels
    #[arg(long, default_value_t = 8)]
    large: u8,
    /// The folder for a text model of each failure
    #[arg(long, default_value = "target/differential")]
    failures: PathBuf,
    /// The most failures to shrink
    #[arg(long, default_value_t = 10)]
    shrink: usize,
    /// A file of totals to add to, for a campaign in several parts
    #[arg(long)]
    totals: Option<PathBuf>,
    /// A file of recipes to follow instead of recipes.txt
    #[arg(long)]
    recipes: Option<PathBuf>,
    /// Be the worker of this executor
    #[arg(long, hide = true)]
    serve: Option<String>,
}

fn main() -> Result<ExitCode> {
    kiln::on_deep_stack(|| run(Arguments::parse()))?
}

fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { executors, first, count, large, failures, shrink, totals, recipes, serve } = arguments;
    if let Some(executor) = serve {
        return worker::serve(&executor::options(&executor)?).map(|()| ExitCode::SUCCESS);
    }
    let groups = executors.iter().map(|group| group.split(',').map(Executor::new).collect()).collect::<Result<_>>()?;
    let report = match totals.as_ref().filter(|path| path.exists()) {
        Some(path) => serde_json::from_slice(&fs::read(path)?)?,
        None => Report::default(),
    };
    let book = recipes.map(fs::read_to_string).transpose()?.map_or_else(Book::default, |text| Book::read(&text));
    let mut campaign = Campaign {
        book,
        large_percent: large,
        groups,
        failures: Failures { folder: failures, to_shrink: shrink },
        report,
    };
    campaign.run(first..first + count)?;
    if let Some(path) = totals {
        fs::write(path, serde_json::to_vec(&campaign.report)?)?;
    }
    print!("{}", campaign.report);
    Ok(if campaign.report.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
