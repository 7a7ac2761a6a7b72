//! The code that finds, checks and maps a file of weights, on Linux.

use kiln_loops::{Builder, Data, Function, Linkage, Module, Scalar, Val};
use kiln_runtime::Status;

use super::failure::status;
use super::layout::WEIGHTS;
use super::memory;
use super::weights::{HEADER_SIZE, WeightsFile};

const MAP: &str = "host.map_weights";
const HEADER: &str = "host.weights_header";
const FILE_NAME: &str = "host.weights_name";
const PROGRAM: &str = "host.program_path";

const PATH_MAX: usize = 4096;

/// Adds what [`map`] needs.
pub fn add_to(module: &mut Module, file: &WeightsFile) {
    module.functions.push(map_function(file));
    let file = file.clone();
    module.data.extend([
        Data::new(FILE_NAME, format!("{}\0", file.name)),
        Data::new(PROGRAM, "/proc/self/exe\0"),
        Data::lazy(HEADER, HEADER_SIZE, move |out| out.copy_from_slice(&file.header())),
    ]);
}

/// Maps the file at `path`, or beside the library if that is null, for a context. Gives a status.
pub fn map<'b>(context: Val<'b>, path: Val<'b>) -> Val<'b> {
    context.builder().call(MAP, &[context, path], Scalar::I32)
}

/// Undoes a [`map`] that succeeded.
pub fn unmap(context: Val, file: &WeightsFile) {
    let b = context.builder();
    b.call("munmap", &[WEIGHTS.get(context), b.index(file.size)], Scalar::I32);
}

/// `(context, path) -> status`
fn map_function(file: &WeightsFile) -> Function {
    const O_CLOEXEC: i64 = 0o2_000_000;
    const SEEK_END: i64 = 2;
    const PROT_READ: i64 = 1;
    const MAP_PRIVATE: i64 = 2;
    Builder::function(MAP, Linkage::Internal, |b| {
        let [context, path] = [Scalar::Ptr; 2].map(|ty| b.param(ty));
        let (int, null) = (|value| b.int(Scalar::I32, value), b.int(Scalar::Ptr, 0));
        let refuse = |condition, code| b.when(condition, || b.ret(Some(status(b, code))));
        let path = b.branch(path.eq(0), || vec![beside_library(b, file.name.len())], || vec![path])[0];
        refuse(path.eq(0), Status::WeightsMissing);
        let handle = b.call("open", &[path, int(O_CLOEXEC)], Scalar::I32);
        refuse(handle.lt(0), Status::WeightsMissing);

        let size = b.call("lseek", &[handle, b.index(0), int(SEEK_END)], Scalar::I64);
        let args = [null, b.index(file.size), int(PROT_READ), int(MAP_PRIVATE), handle, b.index(0)];
        let fits = size.eq(file.size);
        let bytes = b.branch(fits, || vec![b.call("mmap", &args, Scalar::Ptr)], || vec![null])[0];
        b.call("close", &[handle], Scalar::I32);
        refuse(!fits, Status::WeightsMismatch);
        refuse(bytes.cast(Scalar::I64).eq(-1), Status::Memory);

        WEIGHTS.set(context, bytes);
        let differs = b.call("memcmp", &[bytes, b.address(HEADER), b.index(HEADER_SIZE)], Scalar::I32).ne(0);
        b.when(differs, || unmap(context, file));
        Some(differs.select(status(b, Status::WeightsMismatch), status(b, Status::Ok)))
    })
}

/// The path of the file in the folder of whichever shared library or program holds this code; null if that is gone.
fn beside_library(b: &Builder, name_length: usize) -> Val<'_> {
    const RTLD_DL_LINKMAP: i64 = 2;
    const DL_INFO_SIZE: usize = 32;
    /// The offset of `l_name` in a `link_map`. It is empty for the program itself.
    const L_NAME: usize = 8;
    let (link_map, program) = (b.alloca(Scalar::Ptr.size()), b.address(PROGRAM));
    let args = [b.address(FILE_NAME), b.alloca(DL_INFO_SIZE), link_map, b.int(Scalar::I32, RTLD_DL_LINKMAP)];
    let loaded = || {
        let name = link_map.load(Scalar::Ptr).offset(L_NAME).load(Scalar::Ptr);
        vec![name.load(Scalar::U8).ne(0).select(name, program)]
    };
    let holder = b.branch(b.call("dladdr1", &args, Scalar::I32).ne(0), loaded, || vec![program])[0];

    let path = b.call("realpath", &[holder, b.alloca(PATH_MAX + name_length + 1)], Scalar::Ptr);
    b.when(path.ne(0), || {
        let slash = b.call("strrchr", &[path, b.int(Scalar::I32, b'/'.into())], Scalar::Ptr);
        memory::copy(slash.offset(1), b.address(FILE_NAME), b.index(name_length + 1));
    });
    path
}
