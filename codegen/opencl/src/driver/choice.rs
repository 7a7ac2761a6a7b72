//! Chooses the device that a context runs on, and asks it about itself.

use kiln_loops::{Scalar, Val};
use kiln_runtime::Status as Outcome;
use opencl3::device::{CL_DEVICE_NAME, CL_DEVICE_PLATFORM, CL_DEVICE_TYPE, CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU};

use super::state::{Api, Driver, Field};
use crate::{Error, Status};

/// The environment variable that makes a compiled library use the device with a certain number.
pub const DEVICE_VARIABLE: &str = "KILN_DEVICE";

/// The most platforms, and the most devices, that a library chooses from.
const MOST: usize = 64;
/// The bytes for a name or a version.
const TEXT_SIZE: usize = 1024;

/// The device that a library was compiled for.
#[derive(Clone, Copy)]
pub struct Preference<'a> {
    pub name: &'a str,
    pub number: Option<usize>,
}

/// Sets the driver's device, and gives its platform.
pub fn choose<'b>(driver: Driver<'_, 'b>, preference: Preference) -> Val<'b> {
    let (b, (devices, count)) = (driver.b, list(driver));
    driver.require(count.gt(0), Outcome::Device, &Error::NoDevice.to_string(), &[]);
    let enter =
        |number: Val<'b>| driver.at(Field::Device).store(devices.element(Scalar::Ptr, number).load(Scalar::Ptr));

    let best = || {
        let found = b.fold(0, count, 1, &[b.index(0), b.index(-1)], |number, best| {
            enter(number);
            let merit = merit(driver, number, preference);
            vec![merit.gt(best[1]).select(number, best[0]), merit.max(best[1])]
        });
        vec![found[0]]
    };
    let setting = variable(driver, DEVICE_VARIABLE);
    let demanded = || {
        let end = driver.spill(driver.null());
        let number = b.call("strtol", &[setting, end, driver.int(10)], Scalar::I64);
        let is_valid = end.load(Scalar::Ptr).load(Scalar::U8).eq(0) & number.ge(0) & number.lt(count);
        let text = format!("{DEVICE_VARIABLE} is %.100s, but the OpenCL devices are numbered from 0 to %ld");
        driver.require(is_valid, Outcome::Device, &text, &[setting, count - 1]);
        vec![number]
    };
    enter(b.branch(setting.ne(0), demanded, best)[0]);
    number(driver, CL_DEVICE_PLATFORM)
}

/// A property of the driver's device that has eight bytes. Returns if that fails.
pub fn number<'b>(driver: Driver<'_, 'b>, property: u32) -> Val<'b> {
    query(driver, property, size_of::<u64>()).load(Scalar::I64)
}

/// A property of the driver's device that is a short text. Returns if that fails.
pub fn text<'b>(driver: Driver<'_, 'b>, property: u32) -> Val<'b> {
    query(driver, property, TEXT_SIZE)
}

/// The value of an environment variable, or null if it is not set or empty.
pub fn variable<'b>(driver: Driver<'_, 'b>, name: &str) -> Val<'b> {
    let value = driver.b.call("secure_getenv", &[driver.text(name)], Scalar::Ptr);
    value.load_masked(Scalar::U8, Some(value.ne(0))).ne(0).select(value, 0)
}

/// An array of every device, and its length.
fn list<'b>(driver: Driver<'_, 'b>) -> (Val<'b>, Val<'b>) {
    let b = driver.b;
    let [platforms, devices] = [(); 2].map(|()| b.alloca(MOST * size_of::<u64>()));
    let found = driver.spill(driver.int(0));
    let read_found = |status: Val<'b>| status.eq(0).select(found.load(Scalar::U32).cast(Scalar::I64), 0);
    let status = driver.attempt(Api::GetPlatformIDs, &[driver.int(MOST as i64), platforms, found]);
    driver.check(Api::GetPlatformIDs, status.eq(Status::PLATFORM_NOT_FOUND_KHR.0).select(driver.int(0), status));
    let count = b.fold(0, read_found(status).min(MOST), 1, &[b.index(0)], |platform, count| {
        let platform = platforms.element(Scalar::Ptr, platform).load(Scalar::Ptr);
        let (room, next) = ((b.index(MOST) - count[0]).cast(Scalar::I32), devices.element(Scalar::Ptr, count[0]));
        let status =
            driver.attempt(Api::GetDeviceIDs, &[platform, b.index(CL_DEVICE_TYPE_ALL as i64), room, next, found]);
        vec![(count[0] + read_found(status)).min(MOST)]
    });
    (devices, count[0])
}

/// How well the driver's device suits: first by its name, then by its number as well, and then by being a GPU.
fn merit<'b>(driver: Driver<'_, 'b>, position: Val<'b>, preference: Preference) -> Val<'b> {
    let names = [text(driver, CL_DEVICE_NAME), driver.text(preference.name)];
    let has_name = driver.b.call("strcmp", &names, Scalar::I32).eq(0);
    let has_number = has_name & position.eq(preference.number.map_or(-1, |number| number as i64));
    let is_gpu = (number(driver, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU as i64).ne(0);
    [has_name, has_number, is_gpu]
        .into_iter()
        .fold(driver.b.index(0), |merit, holds| merit * 2 + holds.cast(Scalar::I64))
}

fn query<'b>(driver: Driver<'_, 'b>, property: u32, size: usize) -> Val<'b> {
    let (device, value) = (driver.get(Field::Device), driver.b.alloca(size));
    driver.call(Api::GetDeviceInfo, &[device, driver.int(property), driver.b.index(size), value, driver.null()]);
    value
}
