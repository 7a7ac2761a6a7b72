//! The OpenCL back end: kernels as OpenCL C 1.2, the driver that a library runs them with, and this machine's devices.
//!
//! The driver is loop IR, like the rest of the host program, so a library needs only the C library to load.

mod devices;
mod driver;
mod error;
mod source;
mod status;

use kiln_loops::Module;
use kiln_schedule::device::{Device, DeviceCode};

pub use devices::{DeviceChoice, DeviceInfo, DeviceType, devices};
pub use driver::DEVICE_VARIABLE;
pub use error::{Error, Result};
pub use source::source;
pub use status::Status;

/// Completes the module of a program that was scheduled for `device`, with a driver that builds `code` and runs it.
/// Gives the OpenCL C that the module now holds.
///
/// `number` is the position of that device among [`devices`], which the driver prefers if it has the same name.
pub fn link(module: &mut Module, code: &DeviceCode, device: &Device, number: Option<usize>) -> Result<String> {
    let source = source(code)?;
    driver::add_to(module, &source, &code.kernels, driver::Preference { name: &device.name, number });
    Ok(source)
}
