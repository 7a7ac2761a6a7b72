//! The `kiln` command.

mod arguments;
mod bench;
mod compile;
mod completions;
mod devices;
mod dot;
mod failure;
mod files;
mod info;
mod interrupt;
mod opt;
mod progress;
mod run;
mod table;
mod tvm;
mod verify;

use std::io::{self, ErrorKind, Write};
use std::panic::catch_unwind;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use kiln::opencl::{DEVICE_VARIABLE, DeviceChoice};

use failure::{Failure, INTERNAL_FAULT, PLEA};

/// Passes allocate and free millions of small objects, which takes the C library's allocator a third of their time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// An ahead-of-time compiler for ONNX models
#[derive(Parser)]
#[command(
    name = "kiln",
    version,
    after_help = "\
MODEL is a .onnx file, ONNX text, or TVM graph JSON. LIB is a .so file that kiln compiled.

Exit status: 0 on success, 1 for a fault in the input, 2 for wrong usage, 70 for a fault in kiln."
)]
enum Command {
    Compile(compile::Compile),
    Run(run::Run),
    Bench(bench::Bench),
    Opt(opt::Opt),
    Dot(dot::Draw),
    Info(info::Info),
    Verify(verify::Verify),
    Devices(devices::Devices),
    Completions(completions::Completions),
}

impl Command {
    /// Does the work, and gives what goes to standard output.
    fn execute(&self) -> Result<String, Failure> {
        match self {
            Command::Compile(command) => command.execute(),
            Command::Run(command) => command.execute(),
            Command::Bench(command) => command.execute(),
            Command::Opt(command) => command.execute(),
            Command::Dot(command) => command.execute(),
            Command::Info(command) => command.execute(),
            Command::Verify(command) => command.execute(),
            Command::Devices(command) => command.execute(),
            Command::Completions(command) => Ok(command.script()),
        }
    }

    fn source(&self) -> &Path {
        match self {
            Command::Compile(command) => &command.model,
            Command::Run(command) => &command.source,
            Command::Bench(command) => &command.source,
            Command::Opt(command) => command.model.as_deref().unwrap_or(Path::new("")),
            Command::Dot(command) => &command.model,
            Command::Info(command) => &command.source,
            Command::Verify(command) => &command.model,
            Command::Devices(_) | Command::Completions(_) => Path::new(""),
        }
    }
}

fn main() -> ExitCode {
    let matches = Command::command().get_matches();
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // A library that is compiled already learns of `--device` through its environment.
    if let Some((_, options)) = matches.subcommand()
        && let Ok(Some(DeviceChoice::Number(number))) = options.try_get_one("device")
    {
        // SAFETY: no other thread has started yet.
        unsafe { std::env::set_var(DEVICE_VARIABLE, number.to_string()) };
    }
    let work = move || match command.execute().and_then(|text| print(&text)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(command.source()),
    };
    let watched =
        || interrupt::clear_up_on_signals().map_err(kiln::Error::Thread).and_then(|()| kiln::on_deep_stack(work));
    match catch_unwind(watched) {
        Ok(Ok(status)) => status,
        Ok(Err(error)) => {
            eprintln!("{error}");
            INTERNAL_FAULT.into()
        }
        Err(_panic) => {
            eprintln!("help: {PLEA}");
            INTERNAL_FAULT.into()
        }
    }
}

fn print(text: &str) -> Result<(), Failure> {
    match io::stdout().write_all(text.as_bytes()) {
        // A reader such as `head` has seen enough.
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(Failure::Stdout(cause)),
        _ => Ok(()),
    }
}
