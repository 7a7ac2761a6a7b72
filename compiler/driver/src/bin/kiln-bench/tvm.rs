//! Times a TVM bundle.

use std::error::Error;
use std::ffi::OsString;
use std::time::{Duration, Instant};

use kiln_tvm::{Executor, Graph, Library, Timing, TvmError, params};

use crate::measurement::{KernelTime, Measurement};
use crate::{milliseconds, repeat, time_calls};

/// `arguments` holds the params and the inputs, by name.
pub fn measure(
    [graph, library, arguments]: [&OsString; 3],
    threads: usize,
    least_time: Duration,
    profile: bool,
) -> Result<Measurement, Box<dyn Error>> {
    let arguments = params::load(arguments)?;
    let start = Instant::now();
    let mut executor = Executor::new(&Graph::load(graph)?, &Library::open(library)?, threads)?;
    executor.set_params(&arguments)?;
    drop(arguments);
    let measurement = time_calls(|| executor.run().map(drop), start, least_time)?;
    let kernels = if profile { node_times(&mut executor, least_time)? } else { Vec::new() };
    Ok(Measurement { kernels, ..measurement })
}

fn node_times(executor: &mut Executor, least_time: Duration) -> Result<Vec<KernelTime>, TvmError> {
    let mut totals = vec![Duration::ZERO; executor.timings().count()];
    let call = || {
        executor.run()?;
        totals.iter_mut().zip(executor.timings()).for_each(|(total, timing)| *total += timing.elapsed);
        Ok::<(), TvmError>(())
    };
    let calls = repeat(call, least_time)?.0 as f64;
    let average = |(timing, total): (&Timing, Duration)| KernelTime {
        function: timing.function.clone(),
        schedule: "tvm".into(),
        nodes: vec![timing.node.clone()],
        launches: 1.0,
        ms: milliseconds(total) / calls,
        bytes: timing.bytes as f64,
        ..KernelTime::default()
    };
    Ok(executor.timings().zip(totals).map(average).collect())
}
