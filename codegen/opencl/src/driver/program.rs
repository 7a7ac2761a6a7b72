//! Builds the program for a device, from the cache or else from its source.

use kiln_loops::{Function, Scalar, Val};
use kiln_runtime::Status as Outcome;
use opencl3::device::{
    CL_DEVICE_NAME, CL_DEVICE_SINGLE_FP_CONFIG, CL_DEVICE_VERSION, CL_DRIVER_VERSION,
    CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT,
};
use opencl3::program::{CL_PROGRAM_BINARIES, CL_PROGRAM_BINARY_SIZES, CL_PROGRAM_BUILD_LOG};

use super::cache::{self, Entry};
use super::state::{Api, Driver, Field, Texts, outcome};
use super::{SOURCE, choice};

/// The name of [`function`].
pub const BUILD: &str = "opencl.build";
/// Without warnings, the start of the log holds the errors.
const OPTIONS: &str = "-cl-std=CL1.2 -w";

/// `(driver)`: sets its program.
pub fn function(texts: &Texts, source_size: usize) -> Function {
    Driver::function(BUILD, texts, |driver| {
        let (b, source) = (driver.b, [driver.b.address(SOURCE), driver.b.index(source_size)]);
        let can_round = choice::number(driver, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT as i64;
        let rounded = driver.text(&format!("{OPTIONS} -cl-fp32-correctly-rounded-divide-sqrt"));
        let options = can_round.ne(0).select(rounded, driver.text(OPTIONS));

        let identity = [CL_DEVICE_NAME, CL_DEVICE_VERSION, CL_DRIVER_VERSION].map(|it| choice::text(driver, it));
        let with_size = |text| [text, b.call("strlen", &[text], Scalar::I64) + 1];
        let entry = Entry::new(driver, identity.into_iter().chain([options]).map(with_size).chain([source]));
        entry.read(|binary| from_binary(driver, binary, options));
        b.when(driver.get(Field::Program).eq(0), || {
            from_source(driver, source, options);
            entry.write(|keep| with_binary(driver, keep));
        });
    })
}

/// Leaves the driver without a program if the device refuses this one.
fn from_binary<'b>(driver: Driver<'_, 'b>, [binary, size]: [Val<'b>; 2], options: Val<'b>) {
    let (context, devices) = (driver.get(Field::Context), driver.at(Field::Device));
    let args = [context, driver.int(1), devices, driver.spill(size), driver.spill(binary), driver.null()];
    let (program, status) = driver.attempt_create(Api::CreateProgramWithBinary, &args);
    let status = driver.b.branch(status.eq(0), || vec![build(driver, program, options)], || vec![status])[0];
    let keep = || driver.at(Field::Program).store(program);
    driver.b.either(status.eq(0), keep, || driver.release(Api::ReleaseProgram, program));
}

fn from_source<'b>(driver: Driver<'_, 'b>, source: [Val<'b>; 2], options: Val<'b>) {
    let [texts, sizes] = source.map(|value| driver.spill(value));
    let program =
        driver.create(Api::CreateProgramWithSource, &[driver.get(Field::Context), driver.int(1), texts, sizes]);
    driver.at(Field::Program).store(program);
    let status = build(driver, program, options);
    driver.b.when(status.ne(0), || {
        driver.explain(Api::BuildProgram, status);
        append_log(driver, program);
        driver.b.ret(Some(outcome(driver.b, Outcome::Device)));
    });
}

fn build<'b>(driver: Driver<'_, 'b>, program: Val<'b>, options: Val<'b>) -> Val<'b> {
    let null = driver.null();
    driver.attempt(Api::BuildProgram, &[program, driver.int(1), driver.at(Field::Device), options, null, null])
}

/// Adds as much of the compiler's log to the message as fits.
fn append_log<'b>(driver: Driver<'_, 'b>, program: Val<'b>) {
    let (b, size) = (driver.b, driver.spill(driver.b.index(0)));
    let fetch = |room, log| {
        let args = [program, driver.get(Field::Device), driver.int(CL_PROGRAM_BUILD_LOG), room, log, size];
        driver.attempt(Api::GetProgramBuildInfo, &args)
    };
    fetch(b.index(0), driver.null());
    let room = size.load(Scalar::I64);
    cache::with_memory(room + 1, |log| {
        fetch(room, log);
        let [message, capacity] = driver.message();
        let length = b.call("strlen", &[message], Scalar::I64);
        driver.print([message.offset(length), capacity - length], "\n%s", &[log]);
    });
}

/// Runs `body` on the binary of the driver's program and its size, if the device gives one.
fn with_binary<'b>(driver: Driver<'_, 'b>, body: impl FnOnce([Val<'b>; 2])) {
    let b = driver.b;
    let fetch = |property: u32, to| {
        let args = [driver.get(Field::Program), driver.int(property), b.index(size_of::<u64>()), to, driver.null()];
        driver.attempt(Api::GetProgramInfo, &args).eq(0)
    };
    let size = driver.spill(b.index(0));
    let (is_known, size) = (fetch(CL_PROGRAM_BINARY_SIZES, size), size.load(Scalar::I64));
    b.when(is_known & size.gt(0), || {
        cache::with_memory(size, |binary| {
            b.when(fetch(CL_PROGRAM_BINARIES, driver.spill(binary)), || body([binary, size]));
        });
    });
}
