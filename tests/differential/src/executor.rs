//! What is compared with the reference.

use std::env;
use std::process::Command;

use kiln::opencl::DeviceChoice;
use kiln::{Backend, Options, Precision};

use crate::Result;
use crate::judge::Arithmetic;
use crate::worker::Worker;

/// A way to run models.
pub struct Executor {
    /// Its name on the command line.
    pub name: String,
    /// What may make its results differ.
    pub arithmetic: Arithmetic,
    /// The process that runs them.
    pub worker: Worker,
}

impl Executor {
    /// The executor with this name.
    pub fn new(name: &str) -> Result<Executor> {
        let mut command;
        let arithmetic = if name == "onnxruntime" {
            command = Command::new("python3");
            command.args(["-c", include_str!("../onnxruntime_worker.py")]).env("ORT_DISABLE_TELEMETRY", "1");
            Arithmetic::Foreign
        } else {
            command = Command::new(env::current_exe()?);
            // No program is built twice, so the caches of OpenCL would only grow.
            command.args(["--serve", name]).env("KILN_CACHE_DIR", "/dev/null").env("POCL_KERNEL_CACHE", "0");
            match options(name)?.precision {
                Precision::Exact | Precision::F32 => Arithmetic::Own,
                Precision::Fast => Arithmetic::Words,
                Precision::Int8 => Arithmetic::Bytes,
            }
        };
        Ok(Executor { name: name.into(), arithmetic, worker: Worker::new(command) })
    }
}

/// How the executor with this name compiles.
pub fn options(name: &str) -> Result<Options> {
    let (target, precision) = match name.split_once(':') {
        None => (name, Precision::F32),
        Some((target, "exact")) => (target, Precision::Exact),
        Some((target, "fast")) => (target, Precision::Fast),
        Some((target, "int8")) => (target, Precision::Int8),
        Some((_, other)) => return Err(format!("there is no precision {other:?}").into()),
    };
    let options = Options { precision, ..Options::default() };
    Ok(match target {
        "native" => options,
        "opencl" => Options { backend: Backend::OpenCl, ..options },
        "gpu" => Options { backend: Backend::OpenCl, device: DeviceChoice::any_gpu(), ..options },
        cpu => Options { cpu: Some(cpu.into()), ..options },
    })
}
