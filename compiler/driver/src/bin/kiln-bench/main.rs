//! Times a library for `kiln bench`, in a process that has not loaded LLVM, so that its memory is the model's own.
//!
//! Usage: `kiln-bench LIB INPUTS.npz THREADS SECONDS [--profile]`, with the inputs in order. It prints JSON.
//! For a TVM bundle, `--tvm GRAPH LIB` stands for `LIB`, and the inputs are by name and include the params.

mod measurement;
mod tvm;

use std::error::Error;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, fs};

use kiln_runtime::{Call, Context, KernelInfo, KernelProfile, Library, RuntimeError};
use kiln_tensor::Datum;
use kiln_tensor::npy::load_npz;

use measurement::{KernelTime, Measurement};

const LEAST_CALLS: usize = 9;
/// Keeping the time of each of millions of short calls would show in the peak memory.
const MOST_SAMPLES: usize = 1 << 15;

fn main() -> ExitCode {
    match measure().and_then(|measurement| Ok(serde_json::to_string(&measurement)?)) {
        Ok(json) => {
            println!("{json}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn measure() -> Result<Measurement, Box<dyn Error>> {
    let mut arguments: Vec<_> = env::args_os().skip(1).collect();
    let profile = arguments.pop_if(|last| last == "--profile").is_some();
    let usage = "this program does the measuring for `kiln bench`; run that instead";
    let [files @ .., threads, seconds] = &arguments[..] else { return Err(usage.into()) };
    let threads = threads.to_string_lossy().parse()?;
    let least_time = Duration::try_from_secs_f64(seconds.to_string_lossy().parse()?)?;
    let (library, inputs) = match files {
        [library, inputs] => (library, inputs),
        [mode, graph, library, inputs] if mode == "--tvm" => {
            return tvm::measure([graph, library, inputs], threads, least_time, profile);
        }
        _ => return Err(usage.into()),
    };
    let inputs: Vec<Datum> = load_npz(inputs)?.into_values().collect();

    let start = Instant::now();
    let mut context = Library::open(library)?.context(threads)?;
    let measurement = time_calls(runner(context.prepare(&inputs)?), start, least_time)?;
    let kernels = if profile { kernel_times(&mut context, &inputs, least_time)? } else { Vec::new() };
    Ok(Measurement { target: context.descriptor().target.clone(), kernels, ..measurement })
}

fn runner(mut call: Call) -> impl FnMut() -> Result<(), RuntimeError> {
    move || call.run()
}

/// Times a first call from `start`, when loading began, and then the later ones.
fn time_calls<E: Error + 'static>(
    mut call: impl FnMut() -> Result<(), E>,
    start: Instant,
    least_time: Duration,
) -> Result<Measurement, Box<dyn Error>> {
    call()?;
    let first_result_ms = milliseconds(start.elapsed());
    let (calls, times) = repeat(call, least_time)?;
    let peak_mb = peak_megabytes().ok_or("/proc/self/status does not give the peak memory")?;
    let (median_ms, min_ms) = (milliseconds(times[times.len() / 2]), milliseconds(times[0]));
    Ok(Measurement {
        target: "unknown".into(),
        median_ms,
        min_ms,
        calls,
        first_result_ms,
        peak_mb,
        kernels: Vec::new(),
    })
}

/// The number of calls, and the sorted times of an evenly spread sample of them.
fn repeat<E>(mut call: impl FnMut() -> Result<(), E>, least_time: Duration) -> Result<(usize, Vec<Duration>), E> {
    let (start, mut calls, mut stride, mut times) = (Instant::now(), 0, 1, Vec::new());
    while calls < LEAST_CALLS || start.elapsed() < least_time {
        let before = Instant::now();
        call()?;
        let time = before.elapsed();
        times.extend((calls % stride == 0).then_some(time));
        calls += 1;
        if times.len() == MOST_SAMPLES {
            times = times.into_iter().step_by(2).collect();
            stride *= 2;
        }
    }
    times.sort();
    Ok((calls, times))
}

fn kernel_times(
    context: &mut Context,
    inputs: &[Datum],
    least_time: Duration,
) -> Result<Vec<KernelTime>, RuntimeError> {
    context.start_profile()?;
    let calls = repeat(runner(context.prepare(inputs)?), least_time)?.0 as f64;
    let totals = context.finish_profile()?;
    let average = |(kernel, total): (&KernelInfo, KernelProfile)| KernelTime {
        function: kernel.function.clone(),
        schedule: kernel.schedule.clone(),
        nodes: kernel.nodes.clone(),
        on_device: kernel.on_device,
        launches: total.launches as f64 / calls,
        ms: total.nanoseconds as f64 / 1e6 / calls,
        flops: total.flops as f64 / calls,
        bytes: total.bytes as f64 / calls,
        weight_bytes: kernel.weight_bytes as f64,
        limit_ms: None,
    };
    Ok(context.descriptor().kernels.iter().zip(totals).map(average).collect())
}

fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

fn peak_megabytes() -> Option<f64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kilobytes.parse::<f64>().ok()? / 1024.0)
}
