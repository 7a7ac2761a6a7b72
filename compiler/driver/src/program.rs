//! From a model to a program, and from a program to files or a session.

use std::env;
use std::path::Path;

use kiln_formats::{Drafts, Scratch};
use kiln_graph::{Graph, Model};
use kiln_loops::{Module, System};
use kiln_opencl::DeviceChoice;
use kiln_runtime::Descriptor;
use kiln_schedule::device::Device;
use kiln_schedule::{Precision, Precisions, Storage, Target};

use crate::native::Native;
use crate::{Backend, Error, Observer, Options, Result, Session, Step};

/// Runs the passes, schedules the kernels and writes the host program.
pub fn compile(model: Model, options: &Options) -> Result<Program> {
    schedule(options, options.precision.into(), || optimise(model, options))
}

/// The model after the passes.
pub(crate) fn optimise(mut model: Model, options: &Options) -> Result<Model> {
    let omitted = model.omitted();
    if !omitted.is_empty() {
        return Err(Error::Omitted(omitted.into_iter().cloned().collect()));
    }
    options.observer.run_passes(&options.passes(), &mut model)?;
    Ok(model)
}

/// The program of an optimised model, which is asked for only once the options have been checked.
pub(crate) fn schedule(
    options: &Options,
    precisions: Precisions,
    model: impl FnOnce() -> Result<Model>,
) -> Result<Program> {
    let (triple, cpu) = (options.triple.as_deref(), options.cpu.as_deref());
    let native = (options.backend != Backend::Interp).then(|| Native::new(triple, cpu)).transpose()?;
    let (targets, weights) = match (&native, cpu) {
        (Some(native), _) => (native.targets(), options.weights),
        (None, Some(cpu)) => {
            let linux = format!("{}-unknown-linux-gnu", env::consts::ARCH);
            (vec![Target::named(triple.unwrap_or(&linux), cpu)?], Storage::Embedded)
        }
        (None, None) => (vec![Target::reference()], Storage::Embedded),
    };
    let device = find_device(options, &targets)?;
    let (observer, model) = (options.observer.clone(), model()?);
    let (scheduled, opencl_source) = observer.during(Step::Schedule, || match &device {
        Some(device) => offload(&model.graph, &targets[0], device, options),
        None => {
            let Options { name, state, .. } = options;
            Ok((kiln_schedule::library(&model.graph, &targets, name, precisions, weights, state)?, None))
        }
    })?;
    Ok(Program { scheduled, opencl_source, native, observer })
}

/// The device that the options ask for, and its number if it is one of this machine's.
fn find_device(options: &Options, targets: &[Target]) -> Result<Option<(Device, Option<usize>)>> {
    match (options.backend, targets) {
        (Backend::OpenCl, _) if !options.state.is_empty() => Err(Error::OpenClState),
        (Backend::OpenCl, [target]) if target.system() == System::Linux => Ok(Some(options.device.resolve()?)),
        (Backend::OpenCl, _) => Err(Error::OpenClTarget),
        _ if options.device == DeviceChoice::Best => Ok(None),
        _ => Err(Error::NotOpenCl),
    }
}

/// The program for a device, and its OpenCL C.
fn offload(
    graph: &Graph,
    target: &Target,
    (device, number): &(Device, Option<usize>),
    Options { name, precision, weights, .. }: &Options,
) -> Result<(kiln_schedule::Program, Option<String>)> {
    // OpenCL C has no dot instructions, so rounding would gain nothing.
    let precision = Precision::F32.min(*precision);
    let (mut program, code) = kiln_schedule::offloaded_program(graph, target, device, name, precision, *weights)?;
    let source = kiln_opencl::link(&mut program.module, &code, device, *number)?;
    Ok((program, Some(source)))
}

/// The triple and the CPU that native code is for by default.
pub fn host_cpu() -> Result<String> {
    Ok(Native::new(None, None)?.targets().iter().map(|target| format!("{} {}", target.triple, target.cpu)).collect())
}

/// The name of the library at a path: `NAME` for `libNAME.so`.
pub fn library_name(library: &Path) -> String {
    let stem = library.file_stem().unwrap_or_default().to_string_lossy();
    stem.strip_prefix("lib").filter(|name| !name.is_empty()).unwrap_or(&stem).into()
}

/// A compiled model, as loops that a back end can run.
pub struct Program {
    scheduled: kiln_schedule::Program,
    opencl_source: Option<String>,
    native: Option<Native>,
    observer: Observer,
}

impl Program {
    /// What it takes, gives and does.
    pub fn descriptor(&self) -> &Descriptor {
        &self.scheduled.descriptor
    }

    /// Its kernels, its host program and its data.
    pub fn module(&self) -> &Module {
        &self.scheduled.module
    }

    /// The C header of its library.
    pub fn header(&self) -> &str {
        &self.scheduled.header
    }

    /// The OpenCL C of the kernels that run on its device.
    pub fn opencl_source(&self) -> Result<&str> {
        self.opencl_source.as_deref().ok_or(Error::NotOpenCl)
    }

    /// Its functions as optimised LLVM IR.
    pub fn llvm_ir(&self) -> Result<String> {
        self.generate(|native| native.llvm_ir(self.module()))
    }

    /// Its functions as assembly.
    pub fn assembly(&self) -> Result<String> {
        self.generate(|native| native.assembly(self.module()))
    }

    /// Writes `libNAME.so`, `libNAME.a`, `NAME.o`, `NAME.lib` or `NAME.obj` with `NAME.h` beside it, or `NAME.wasm` with
    /// `NAME.mjs` and `NAME.d.mts`. The [file of weights](Descriptor::weights_file), if any, goes there too.
    ///
    /// Files that exist are replaced only once all the new ones are whole.
    pub fn write(&self, library: impl AsRef<Path>) -> Result<()> {
        let library = library.as_ref();
        let mut drafts = Drafts::default();
        let draft = drafts.add(library)?;
        self.generate(|native| {
            if let Some(weights) = &self.scheduled.weights_file {
                drafts.stream(&library.with_file_name(&weights.name), |file| weights.write(file))?;
            }
            native.link(self.module(), library, &draft)
        })?;
        match &self.scheduled.loader {
            Some(loader) => {
                let module_file = library.file_name().unwrap_or_default().as_encoded_bytes();
                drafts.write(&library.with_extension("mjs"), [loader.script(module_file)])?;
                drafts.write(&library.with_extension("d.mts"), [&loader.types])?;
            }
            None => drafts.write(&library.with_file_name(format!("{}.h", library_name(library))), [self.header()])?,
        }
        Ok(drafts.publish()?)
    }

    /// Readies it to run in this process. 0 threads means one for each core; the interpreter uses one.
    pub fn session(&self, threads: usize) -> Result<Session> {
        if self.native.is_none() {
            return Ok(self.scheduled.interpret()?.into());
        }
        let folder = Scratch::temporary()?;
        let library = folder.path().join("libmodel.so");
        self.write(&library)?;
        Session::open(library, threads)
    }

    fn generate<T>(&self, work: impl FnOnce(&Native) -> Result<T>) -> Result<T> {
        let native = self.native.as_ref().ok_or(Error::NotNative)?;
        self.observer.during(Step::Generate, || work(native))
    }
}
