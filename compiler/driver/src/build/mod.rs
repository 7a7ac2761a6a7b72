//! Compiling a model into a Rust program, from its `build.rs`.
//!
//! ```no_run
//! kiln::build::compile("models/encoder.onnx");
//! ```
//!
//! The program then gets the module `encoder` from `include!(concat!(env!("OUT_DIR"), "/encoder.rs"))`. It depends on
//! no crate, and holds nothing of kiln or LLVM but the compiled model.

mod module;

use std::env;
use std::path::{Path, PathBuf};

use kiln_formats::{data_locations, folder_of, read_file, write_file};

use crate::{Bindings, Error, Options, on_deep_stack};

/// Between them they serve any x86-64 CPU, as a Rust program does unless it is told otherwise.
const X86_64_LEVELS: &str = "x86-64,x86-64-v3,x86-64-v4";

type Result<T> = std::result::Result<T, BuildError>;

#[derive(Debug, thiserror::Error)]
enum BuildError {
    #[error(transparent)]
    Kiln(Box<Error>),
    #[error("{0} is not set as cargo sets it for a build script")]
    Variable(&'static str),
}

impl<E: Into<Error>> From<E> for BuildError {
    fn from(error: E) -> BuildError {
        BuildError::Kiln(Box::new(error.into()))
    }
}

/// Compiles a model into a module that is named after its file. Inputs that have an initializer become constants.
///
/// A failure is reported to cargo, which fails the build.
pub fn compile(model: impl AsRef<Path>) {
    let name = model.as_ref().file_stem().unwrap_or_default().to_string_lossy().into();
    compile_with(model, &Bindings { freeze: true, ..Bindings::default() }, Options { name, ..Options::default() });
}

/// Like [`compile`], into the module [`Options::name`]. Cargo's settings fill in the target and the CPU.
pub fn compile_with(model: impl AsRef<Path>, bindings: &Bindings, options: Options) {
    let model = model.as_ref();
    if let Err(error) = on_deep_stack(|| build(model, bindings, options)).map_err(BuildError::from).flatten() {
        format!("{}: {error}", model.display()).lines().for_each(|line| println!("cargo::error={line}"));
    }
}

fn build(path: &Path, bindings: &Bindings, options: Options) -> Result<()> {
    let folder = PathBuf::from(variable("OUT_DIR")?);
    let model = bindings.apply(&crate::load(path)?)?;
    for file in sources(path)? {
        instruct("rerun-if-changed", &file.to_string_lossy());
    }

    let module = module::identifier(&options.name, "model");
    // Any crate of a program may have a model of the same name.
    let name = format!("{}_{}_{module}", variable("CARGO_PKG_NAME")?, variable("CARGO_PKG_VERSION")?);
    let program = crate::compile(model, &for_cargo(Options { name, ..options })?)?;
    let library = &program.descriptor().name;
    program.write(folder.join(format!("lib{library}.a")))?;
    write_file(&folder.join(format!("{module}.rs")), [module::render(&module, program.descriptor())])?;
    instruct("rustc-link-search=native", &folder.to_string_lossy());
    instruct("rustc-link-lib=static", library);
    if let Some(weights) = &program.descriptor().weights_file {
        instruct("warning", &format!("{} must be copied beside the program", folder.join(weights).display()));
    }
    Ok(())
}

/// The files of a model that has loaded. One that is not binary is text, whose data kiln saves under a fixed name.
fn sources(model: &Path) -> Result<Vec<PathBuf>> {
    let data = match data_locations(read_file(model)?) {
        Ok(locations) => locations.iter().map(|location| folder_of(model).join(location)).collect(),
        Err(_) => Vec::from_iter(Some(model.with_added_extension("data")).filter(|file| file.exists())),
    };
    Ok([vec![model.into()], data].concat())
}

/// The options, for the machines that the rest of the program is compiled for.
fn for_cargo(options: Options) -> Result<Options> {
    let triple = options.triple.map_or_else(|| variable("TARGET"), Ok)?;
    let flags = variable("CARGO_ENCODED_RUSTFLAGS")?;
    let flagged = flags.rsplit('\x1f').find_map(|flag| Some(flag.split_once("target-cpu=")?.1));
    let cpu = options.cpu.as_deref().or(flagged).or(triple.starts_with("x86_64").then_some(X86_64_LEVELS));
    let is_native = cpu == Some("native") && triple == variable("HOST")?;
    let (triple, cpu) = if is_native { (None, None) } else { (Some(triple), cpu.map(String::from)) };
    Ok(Options { triple, cpu, ..options })
}

fn variable(name: &'static str) -> Result<String> {
    env::var(name).map_err(|_| BuildError::Variable(name))
}

/// A further line of the value would be another instruction.
fn instruct(key: &str, value: &str) {
    println!("cargo::{key}={}", value.lines().next().unwrap_or_default());
}
