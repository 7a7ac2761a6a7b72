//! The functions of [`Call`], in loop IR over OpenCL 1.2.
//!
//! Each context has a driver of its own, with an OpenCL context and an in-order queue. An object is stored in the driver
//! as soon as it is made, so closing the driver frees whatever a failed start has left.

mod cache;
mod choice;
mod commands;
mod program;
mod state;

use itertools::Itertools;
use kiln_loops::{Builder, Data, Function, Linkage, Module, Scalar, Val};
use kiln_runtime::Status as Outcome;
use kiln_schedule::device::{Call, DeviceKernel};
use opencl3::command_queue::CL_QUEUE_PROFILING_ENABLE;
use opencl3::context::context::CL_CONTEXT_PLATFORM;

pub use self::choice::{DEVICE_VARIABLE, Preference};
use self::state::{Api, Driver, Field, Texts, outcome};
use crate::Error;

const OPEN: &str = "opencl.open";
const SOURCE: &str = "opencl.source";
/// The work-items in a group of each kernel, as `I64`s.
const GROUP_SIZES: &str = "opencl.group_sizes";

/// Adds a driver that runs `kernels`, which `source` defines.
pub fn add_to(module: &mut Module, source: &str, kernels: &[DeviceKernel], preference: Preference) {
    let texts = Texts::default();
    module.functions.extend([
        begin(&texts, kernels.len()),
        Driver::function(OPEN, &texts, |driver| open(driver, kernels, preference)),
        Driver::function(&Call::Close.name(), &texts, |driver| close(driver, kernels.len())),
        cache::hash_function(),
        program::function(&texts, source.len()),
    ]);
    module.functions.extend(commands::functions(&texts));
    let (data, explain) = texts.finish();
    module.functions.push(explain);
    let group_sizes = kernels.iter().flat_map(|kernel| (kernel.group_size as u64).to_le_bytes()).collect_vec();
    module.data.extend([Data::new(SOURCE, source.to_owned()), Data::new(GROUP_SIZES, group_sizes)]);
    module.data.extend(data);
}

/// [`Call::Begin`]
fn begin(texts: &Texts, kernels: usize) -> Function {
    Builder::function(&Call::Begin.name(), Linkage::Internal, |b| {
        let [place, message, size, is_timed] =
            [Scalar::Ptr, Scalar::Ptr, Scalar::I64, Scalar::Bool].map(|ty| b.param(ty));
        b.when(place.load(Scalar::Ptr).eq(0), || {
            let words = b.index(Field::Kernels as usize + kernels);
            let driver =
                Driver { b, address: b.call("calloc", &[words, b.index(size_of::<u64>())], Scalar::Ptr), texts };
            b.when(driver.address.eq(0), || {
                driver.print([message, size], Outcome::Memory.meaning(), &[]);
                b.ret(Some(outcome(b, Outcome::Memory)));
            });
            driver.at(Field::Message).store(message);
            driver.at(Field::MessageSize).store(size);
            let opened = b.call(OPEN, &[driver.address], Scalar::I32);
            b.when(opened.ne(0), || {
                b.call(&Call::Close.name(), &[driver.address, driver.null(), driver.null()], Scalar::I32);
                b.ret(Some(opened));
            });
            place.store(driver.address);
        });
        // Timing slows some drivers down, so it has a queue of its own.
        let driver = Driver { b, address: place.load(Scalar::Ptr), texts };
        let queue = is_timed.select(driver.at(Field::TimedQueue), driver.at(Field::PlainQueue));
        b.when(queue.load(Scalar::Ptr).eq(0), || {
            let properties = is_timed.select(b.index(CL_QUEUE_PROFILING_ENABLE as i64), 0);
            let args = [driver.get(Field::Context), driver.get(Field::Device), properties];
            queue.store(driver.create(Api::CreateCommandQueue, &args));
        });
        driver.at(Field::Queue).store(queue.load(Scalar::Ptr));
        Some(outcome(b, Outcome::Ok))
    })
}

fn open(driver: Driver, kernels: &[DeviceKernel], preference: Preference) {
    let b = driver.b;
    load(driver);
    let platform = choice::choose(driver, preference);
    let properties = b.alloca(3 * size_of::<u64>());
    for (position, word) in [b.index(CL_CONTEXT_PLATFORM as i64), platform, b.index(0)].into_iter().enumerate() {
        properties.element(Scalar::I64, position).store(word);
    }
    let args = [properties, driver.int(1), driver.at(Field::Device), driver.null(), driver.null()];
    driver.at(Field::Context).store(driver.create(Api::CreateContext, &args));
    commands::learn_limits(driver);
    if !kernels.is_empty() {
        driver.run(program::BUILD);
        for_each_name(driver, kernels.iter().map(|kernel| kernel.name.to_string()).collect(), |position, name| {
            let kernel = driver.create(Api::CreateKernel, &[driver.get(Field::Program), name]);
            driver.at(Field::Kernels).element(Scalar::Ptr, position).store(kernel);
        });
    }
}

/// Opens the system's loader, and finds its functions.
fn load(driver: Driver) {
    const RTLD_NOW: i32 = 2;
    /// Drivers have threads that outlive their contexts.
    const RTLD_NODELETE: i32 = 0x1000;
    let b = driver.b;
    let loader = b.call("dlopen", &[driver.text("libOpenCL.so.1"), driver.int(RTLD_NOW | RTLD_NODELETE)], Scalar::Ptr);
    driver.require(loader.ne(0), Outcome::Device, &Error::NoLoader.to_string(), &[]);
    driver.at(Field::Loader).store(loader);
    for_each_name(driver, Api::ALL.iter().map(|api| api.symbol()).collect(), |position, name| {
        let function = b.call("dlsym", &[loader, name], Scalar::Ptr);
        driver.require(function.ne(0), Outcome::Device, "libOpenCL.so.1 lacks %s; install a whole loader", &[name]);
        driver.at(Field::Functions).element(Scalar::Ptr, position).store(function);
    });
}

/// Loops over the position and the address of each name.
fn for_each_name<'b>(driver: Driver<'_, 'b>, names: Vec<String>, body: impl FnOnce(Val<'b>, Val<'b>)) {
    driver.b.fold(0, names.len(), 1, &[driver.text(&names.join("\0"))], |position, name| {
        body(position, name[0]);
        vec![name[0].offset(driver.b.call("strlen", name, Scalar::I64) + 1)]
    });
}

/// [`Call::Close`]
fn close(driver: Driver, kernels: usize) {
    let b = driver.b;
    let [first, end] = [Scalar::Ptr; 2].map(|ty| b.param(ty));
    b.for_range(0, end.cast(Scalar::I64) - first.cast(Scalar::I64), 2 * size_of::<u64>(), |cell| {
        driver.release(Api::ReleaseMemObject, first.offset(cell).load(Scalar::Ptr));
    });
    b.for_range(0, kernels, 1, |kernel| {
        driver.release(Api::ReleaseKernel, driver.at(Field::Kernels).element(Scalar::Ptr, kernel).load(Scalar::Ptr));
    });
    for (api, field) in [
        (Api::ReleaseProgram, Field::Program),
        (Api::ReleaseCommandQueue, Field::PlainQueue),
        (Api::ReleaseCommandQueue, Field::TimedQueue),
        (Api::ReleaseContext, Field::Context),
    ] {
        driver.release(api, driver.get(field));
    }
    let loader = driver.get(Field::Loader);
    b.when(loader.ne(0), || _ = b.call("dlclose", &[loader], Scalar::I32));
    b.call_void("free", &[driver.address]);
}
