//! Running a compiled model as its users would: from a program of their own, on any platform.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use kiln::graph::Model;
use kiln::runtime::Descriptor;
use kiln::tensor::Tensor;
use kiln::{Options, Precision, Signature, Storage, Values};
use tempfile::TempDir;

/// How to compile for a platform, build a program around the result and start it.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// The value of `--target`.
    pub triple: &'static str,
    /// The value of `--cpu`.
    pub cpu: &'static str,
    /// The value of `--weights`.
    pub weights: Storage,
    /// The value of `--precision`.
    pub precision: Precision,
    /// The file that kiln writes.
    pub library: &'static str,
    /// The C compiler and its options, between spaces. WebAssembly has none.
    pub compiler: &'static str,
    /// The command that runs the program.
    pub launcher: &'static str,
}

impl Setup {
    /// A shared library for this machine.
    pub const X86_64: Setup = Setup {
        triple: "x86_64-linux-gnu",
        cpu: "x86-64-v2",
        weights: Storage::Auto,
        precision: Precision::F32,
        library: "libmodel.so",
        compiler: "cc -L. -Wl,-rpath,$ORIGIN",
        launcher: "./run.exe",
    };
    /// An Arm core that has only NEON.
    pub const NEON: Setup = Setup {
        triple: "aarch64-linux-gnu",
        cpu: "generic",
        compiler: "aarch64-linux-gnu-gcc",
        launcher: "qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu cortex-a53 run.exe",
        ..Setup::X86_64
    };
    /// One with dot products.
    pub const DOT: Setup = Setup {
        cpu: "neoverse-n1",
        launcher: "qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu neoverse-n1 run.exe",
        ..Setup::NEON
    };
    /// WebAssembly in Node.
    pub const WASM: Setup = Setup {
        triple: "wasm32",
        cpu: "simd128",
        library: "model.wasm",
        compiler: "",
        launcher: "node run.mjs",
        ..Setup::X86_64
    };
    /// An object that needs no system, in a program for this machine.
    pub const FREESTANDING: Setup =
        Setup { triple: "x86_64-none", library: "model.o", compiler: "cc -DFREESTANDING", ..Setup::X86_64 };
    /// A microcontroller, which reaches files through semihosting.
    pub const CORTEX_M: Setup = Setup {
        triple: "thumbv7em-none-eabihf",
        cpu: "cortex-m4",
        compiler: "arm-none-eabi-gcc -DFREESTANDING -mcpu=cortex-m4 -mfloat-abi=hard --specs=rdimon.specs \
                   -Wl,--section-start=.vectors=0,-Ttext-segment=0x21000000 cortex_m.c",
        launcher: "qemu-system-arm -machine mps2-an386 -display none -semihosting -kernel run.exe",
        ..Setup::FREESTANDING
    };
    /// Windows, as Wine stands in for it.
    pub const WINDOWS: Setup = Setup {
        triple: "x86_64-windows-gnu",
        cpu: "x86-64-v2,x86-64-v3,x86-64-v4",
        library: "libmodel.a",
        compiler: "x86_64-w64-mingw32-gcc",
        launcher: "wine run.exe",
        ..Setup::X86_64
    };

    /// Those that `KILN_TEST_ON` names, between commas, for tests that otherwise stay on this machine.
    pub fn requested() -> Vec<Setup> {
        let by_name = |name: &str| match name {
            "neon" => Setup::NEON,
            "dot" => Setup::DOT,
            "wasm" => Setup::WASM,
            "cortex-m" => Setup::CORTEX_M,
            "windows" => Setup::WINDOWS,
            _ => panic!("KILN_TEST_ON names {name:?}, which is not a setup"),
        };
        std::env::var("KILN_TEST_ON").unwrap_or_default().split_terminator(',').map(by_name).collect()
    }

    /// Compiles a model into a new folder.
    #[track_caller]
    pub fn compile(self, model: Model) -> Consumer {
        let (triple, cpu) = (Some(self.triple.into()), Some(self.cpu.into()));
        let program = kiln::compile(
            model,
            &Options { triple, cpu, weights: self.weights, precision: self.precision, ..Options::default() },
        );
        let (program, folder) = (program.expect("the model compiles"), TempDir::new().unwrap());
        program.write(folder.path().join(self.library)).expect("the model links");
        Consumer { setup: self, descriptor: program.descriptor().clone(), folder }
    }

    /// As [`Setup::compile`], with a program that runs the model on any tensors.
    #[track_caller]
    pub fn build(self, model: Model) -> Consumer {
        let consumer = self.compile(model);
        if self.compiler.is_empty() {
            fs::write(consumer.path("run.mjs"), include_str!("run.mjs")).unwrap();
        } else {
            consumer.link(include_str!("run.c"));
        }
        consumer
    }
}

/// A folder with a compiled model, whose prefix is `model`.
pub struct Consumer {
    /// How it was made, and how [`Consumer::run`] starts it.
    pub setup: Setup,
    /// What the library says of itself.
    pub descriptor: Descriptor,
    folder: TempDir,
}

impl Consumer {
    /// A file in the folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Builds a C program against the library, as `run.exe`.
    #[track_caller]
    pub fn link(&self, source: &str) {
        fs::write(self.path("run.c"), source).unwrap();
        fs::write(self.path("cortex_m.c"), include_str!("cortex_m.c")).unwrap();
        let Setup { compiler, library, .. } = self.setup;
        self.execute(&format!("{compiler} -std=c99 -Wall -Wextra -Werror -pedantic run.c ./{library} -o run.exe"))
            .unwrap();
    }

    /// Runs a command in the folder. Gives its standard output, or how it ended and its standard error.
    #[track_caller]
    pub fn execute(&self, command: &str) -> Result<String, String> {
        let words: Vec<&str> = command.split(' ').collect();
        let program = if words[0].starts_with("./") { self.path(words[0]) } else { words[0].into() };
        let output = Command::new(program).args(&words[1..]).current_dir(self.folder.path()).output();
        let output = output.unwrap_or_else(|error| panic!("cannot run {}: {error}", words[0]));
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        if output.status.success() { Ok(stdout) } else { Err(format!("{}: {stderr}", output.status)) }
    }

    /// Runs the program of [`Setup::build`]. Gives the outputs, and the target of the code that ran.
    #[track_caller]
    pub fn run(&self, inputs: &Values) -> Result<(Values, String), String> {
        fs::write(self.path("inputs"), self.request(inputs)).unwrap();
        let descriptor: Descriptor = serde_json::from_str(&self.execute(self.setup.launcher)?).unwrap();
        let reply = fs::read(self.path("outputs")).unwrap();
        let mut rest = &reply[..];
        let outputs = self.descriptor.outputs.iter().map(|port| {
            let rank = take_number(&mut rest);
            let shape: Vec<usize> = (0..rank).map(|_| take_number(&mut rest)).collect();
            let bytes = rest.split_off(..shape.iter().product::<usize>() * port.dtype.size()).unwrap();
            (port.name.clone(), Tensor::from_bytes(port.dtype, shape, bytes.to_vec()).unwrap().into())
        });
        Ok((outputs.collect(), descriptor.target))
    }

    /// Asserts that [`Consumer::run`] gives outputs within a [`kiln::distance`], and gives the target.
    #[track_caller]
    pub fn assert_gives(&self, inputs: &Values, expected: &Values, tolerance: f64) -> String {
        let (found, target) = self.run(inputs).unwrap_or_else(|error| panic!("{error}, with {:?}", self.setup));
        for (name, expected) in expected {
            let error = kiln::distance(&found[name], expected);
            assert!(error <= tolerance, "{name} is off by {error:.1e} on {target}");
        }
        target
    }

    /// For each input its length in bytes, or -1 if it is left out, and then its type, rank, shape and elements. The
    /// size of an element of each output follows. The reply has each output's rank, shape and elements.
    fn request(&self, inputs: &Values) -> Vec<u8> {
        let number = |value: usize| (value as i64).to_le_bytes();
        let mut request = Vec::new();
        for input in Signature::from(&self.descriptor).arrange(inputs).unwrap() {
            let Some(tensor) = input.as_tensor() else {
                request.extend((-1i64).to_le_bytes());
                continue;
            };
            let opening = [tensor.bytes().len(), tensor.dtype().code() as usize, tensor.shape().len()];
            request.extend([&opening, tensor.shape()].concat().into_iter().flat_map(number));
            request.extend(&tensor.bytes()[..]);
        }
        request.extend(self.descriptor.outputs.iter().flat_map(|port| number(port.dtype.size())));
        request
    }
}

fn take_number(bytes: &mut &[u8]) -> usize {
    i64::from_le_bytes(bytes.split_off(..8).unwrap().try_into().unwrap()) as usize
}
