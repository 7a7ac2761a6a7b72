//! From a model to a program, and from a program to files or a session.

use std::path::Path;
use std::{env, fs};

use kiln_formats::folder_of;
use kiln_graph::Model;
use kiln_loops::Module;
use kiln_runtime::Descriptor;
use kiln_schedule::Target;

use crate::native::Native;
use crate::{Backend, Error, Observer, Options, Result, Session, Step};

/// Runs the passes, schedules the kernels and writes the host program.
pub fn compile(mut model: Model, options: &Options) -> Result<Program> {
    let omitted = model.omitted();
    if !omitted.is_empty() {
        return Err(Error::Omitted(omitted.into_iter().cloned().collect()));
    }
    let (triple, cpu) = (options.triple.as_deref(), options.cpu.as_deref());
    let native = (options.backend == Backend::Llvm).then(|| Native::new(triple, cpu)).transpose()?;
    let target = match (&native, cpu) {
        (Some(native), _) => native.target(),
        (None, Some(cpu)) => Target::named(triple.unwrap_or(&format!("{}-unknown-linux-gnu", env::consts::ARCH)), cpu)?,
        (None, None) => Target::reference(),
    };
    let observer = options.observer.clone();
    observer.run_passes(&options.pipeline, &mut model)?;
    let schedule = || kiln_schedule::program(&model.graph, &target, &options.name, options.precision);
    Ok(Program { scheduled: observer.during(Step::Schedule, schedule)?, native, observer })
}

/// The name of the library at a path: `NAME` for `libNAME.so`.
pub fn library_name(library: &Path) -> String {
    let stem = library.file_stem().unwrap_or_default().to_string_lossy();
    stem.strip_prefix("lib").filter(|name| !name.is_empty()).unwrap_or(&stem).into()
}

/// A compiled model, as loops that a back end can run.
pub struct Program {
    scheduled: kiln_schedule::Program,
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

    /// Its functions as optimised LLVM IR.
    pub fn llvm_ir(&self) -> Result<String> {
        self.generate(|native| native.llvm_ir(self.module()))
    }

    /// Its functions as assembly.
    pub fn assembly(&self) -> Result<String> {
        self.generate(|native| native.assembly(self.module()))
    }

    /// Writes `libNAME.so`, `libNAME.a` or `NAME.o`, and `NAME.h` beside it.
    ///
    /// Files that exist are replaced only once both new ones are whole.
    pub fn write(&self, library: impl AsRef<Path>) -> Result<()> {
        let library = library.as_ref();
        let header = library.with_file_name(format!("{}.h", library_name(library)));
        let drafts = tempfile::tempdir_in(folder_of(library)).map_err(Error::writing(library))?;
        let (library_draft, header_draft) = (drafts.path().join("library"), drafts.path().join("header"));
        self.generate(|native| native.link(self.module(), library, &library_draft))?;
        fs::write(&header_draft, self.header()).map_err(Error::writing(&header))?;
        fs::rename(header_draft, &header).map_err(Error::writing(&header))?;
        fs::rename(library_draft, library).map_err(Error::writing(library))
    }

    /// Readies it to run in this process. 0 threads means one for each core; the interpreter uses one.
    pub fn session(&self, threads: usize) -> Result<Session> {
        if self.native.is_none() {
            return Ok(self.scheduled.interpret()?.into());
        }
        let folder = tempfile::tempdir().map_err(Error::writing(&env::temp_dir()))?;
        let library = folder.path().join("libmodel.so");
        self.write(&library)?;
        Session::open(library, threads)
    }

    fn generate<T>(&self, work: impl FnOnce(&Native) -> Result<T>) -> Result<T> {
        let native = self.native.as_ref().ok_or(Error::NotNative)?;
        self.observer.during(Step::Generate, || work(native))
    }
}
