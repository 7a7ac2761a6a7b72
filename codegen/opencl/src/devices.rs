//! The OpenCL devices of this machine, and how schedules see them.

use std::fmt;
use std::str::FromStr;

use kiln_schedule::device::{Device, DeviceKind, Gpu};
use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU};
use opencl3::error_codes::{ClError, DLOPEN_FUNCTION_NOT_AVAILABLE, DLOPEN_RUNTIME_LOAD_FAILED};
use opencl3::platform::{Platform, get_platforms};

use crate::{Error, Result, Status};

/// The bytes of a kernel's arguments that every device allows.
const LEAST_ARGUMENT_BYTES: usize = 1024;
/// Local memory that is left to the driver, which may need some to run a kernel.
const DRIVERS_LOCAL_BYTES: usize = 1024;
/// What GPUs of every maker offer.
const ANY_GPU: Gpu = Gpu { group_size: 128, local_bytes: 16 << 10 };

/// What OpenCL says of a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    /// The name and the version of its platform.
    pub platform: String,
    /// Its name.
    pub name: String,
    /// The version of its driver.
    pub driver: String,
    /// Its kind.
    pub ty: DeviceType,
    /// The number of work-groups that it runs side by side.
    pub compute_units: u32,
    /// Its global memory.
    pub memory_bytes: u64,
    /// The size of its largest buffer.
    pub buffer_bytes: u64,
    /// The local memory of a work-group.
    pub local_bytes: u64,
    /// The most work-items in a group.
    pub group_size: usize,
    /// The `float`s in one of its vector registers.
    pub lanes: usize,
    /// The most bytes in the arguments of a kernel.
    pub argument_bytes: usize,
    /// Its extensions.
    pub extensions: Vec<String>,
}

/// A kind of device, in order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum DeviceType {
    Gpu,
    Cpu,
    Accelerator,
}

impl fmt::Display for DeviceType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            DeviceType::Gpu => "GPU",
            DeviceType::Cpu => "CPU",
            DeviceType::Accelerator => "accelerator",
        })
    }
}

/// Which device to compile for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum DeviceChoice {
    /// The first GPU of this machine, or else its first device.
    #[default]
    Best,
    /// The one at this position among [`devices`].
    Number(usize),
    /// One that need not be in this machine.
    Described(Device),
}

impl DeviceChoice {
    /// Any GPU, within limits that all meet and without `double`.
    pub fn any_gpu() -> DeviceChoice {
        let (kind, most_arguments) = (DeviceKind::Gpu(ANY_GPU), LEAST_ARGUMENT_BYTES / size_of::<u64>());
        DeviceChoice::Described(Device { name: "any GPU".into(), kind, has_doubles: false, most_arguments })
    }

    /// The description of the device, and its position among [`devices`] if it has one.
    pub fn resolve(&self) -> Result<(Device, Option<usize>)> {
        if let DeviceChoice::Described(device) = self {
            return Ok((device.clone(), None));
        }
        let devices = devices()?;
        let number = match *self {
            DeviceChoice::Number(number) => number,
            _ => DeviceInfo::best(&devices),
        };
        let device = devices.get(number).ok_or(Error::NoSuchDevice { number, count: devices.len() })?;
        Ok((device.describe(), Some(number)))
    }
}

/// A number, or `gpu`.
impl FromStr for DeviceChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<DeviceChoice, Self::Err> {
        match text {
            "gpu" => Ok(DeviceChoice::any_gpu()),
            _ => text.parse().map(DeviceChoice::Number).map_err(|_| "expected a number from `kiln devices`, or gpu"),
        }
    }
}

/// Every device, of which there is at least one, in the order of the platforms.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    let platforms = get_platforms().map_err(|error| match error.0 {
        DLOPEN_RUNTIME_LOAD_FAILED | DLOPEN_FUNCTION_NOT_AVAILABLE => Error::NoLoader,
        code if Status(code) == Status::PLATFORM_NOT_FOUND_KHR => Error::NoDevice,
        _ => failed("clGetPlatformIDs")(error),
    })?;
    let mut devices = Vec::new();
    for platform in &platforms {
        // A broken driver must not hide the devices of the others. Compiled libraries count in the same way.
        for id in platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default() {
            let platform = title(platform).map_err(failed("clGetPlatformInfo"))?;
            devices.push(DeviceInfo::query(platform, id.into()).map_err(failed("clGetDeviceInfo"))?);
        }
    }
    if devices.is_empty() { Err(Error::NoDevice) } else { Ok(devices) }
}

impl DeviceInfo {
    /// The position of the device that is chosen by default.
    pub fn best(devices: &[DeviceInfo]) -> usize {
        devices.iter().position(|device| device.ty == DeviceType::Gpu).unwrap_or(0)
    }

    /// What schedules need to know of it.
    pub fn describe(&self) -> Device {
        let kind = match self.ty {
            DeviceType::Cpu => DeviceKind::Cpu { vector_bytes: 4 * self.lanes.clamp(4, 16).next_power_of_two() },
            _ => {
                let local_bytes = (self.local_bytes as usize).saturating_sub(DRIVERS_LOCAL_BYTES);
                DeviceKind::Gpu(Gpu { group_size: self.group_size, local_bytes })
            }
        };
        Device {
            name: self.name.clone(),
            kind,
            has_doubles: self.extensions.iter().any(|extension| extension == "cl_khr_fp64"),
            most_arguments: self.argument_bytes / size_of::<u64>(),
        }
    }

    fn query(platform: String, device: opencl3::device::Device) -> Result<DeviceInfo, ClError> {
        let ty = match device.dev_type()? {
            bits if bits & CL_DEVICE_TYPE_GPU != 0 => DeviceType::Gpu,
            bits if bits & CL_DEVICE_TYPE_CPU != 0 => DeviceType::Cpu,
            _ => DeviceType::Accelerator,
        };
        let along_first_axis = device.max_work_item_sizes()?.first().copied().unwrap_or(1);
        Ok(DeviceInfo {
            platform,
            name: device.name()?,
            driver: device.driver_version()?,
            ty,
            compute_units: device.max_compute_units()?,
            memory_bytes: device.global_mem_size()?,
            buffer_bytes: device.max_mem_alloc_size()?,
            local_bytes: device.local_mem_size()?,
            group_size: device.max_work_group_size()?.min(along_first_axis),
            lanes: device.native_vector_width_float()? as usize,
            argument_bytes: device.max_parameter_size()?,
            extensions: device.extensions()?.split_whitespace().map(String::from).collect(),
        })
    }
}

fn title(platform: &Platform) -> Result<String, ClError> {
    Ok(format!("{}, {}", platform.name()?, platform.version()?))
}

fn failed(call: &'static str) -> impl Fn(ClError) -> Error {
    move |error| Error::Call { call, status: Status(error.0) }
}
