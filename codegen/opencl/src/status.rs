//! The codes that OpenCL's functions give, with what to do about each.

use std::fmt;

const MEMORY: &str = "the device has too little memory; use smaller shapes, or end other programs that use it";
const DRIVER: &str = "check that the device's driver is installed and up to date";
const OTHER_DEVICE: &str = "the library was compiled for a more capable device; compile it for this one";
const EARLIER: &str = "the device was reset or an earlier command failed; destroy the context and make a new one";
const MISUSE: &str = "this is a fault in kiln or in the driver; please report it with the output of `kiln devices`";

macro_rules! statuses {
    ($($hint:expr => { $($code:literal $name:ident),* })*) => {
        impl Status {
            $($(
                #[doc = concat!("`CL_", stringify!($name), "`")]
                pub const $name: Status = Status($code);
            )*)*
        }

        /// Each known status with its name and its hint.
        const KNOWN: &[(Status, &str, &str)] = &[$($((Status::$name, concat!("CL_", stringify!($name)), $hint)),*),*];
    };
}

/// What an OpenCL function gave. Drivers have codes of their own, so any number may occur.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub i32);

statuses! {
    "nothing is wrong" => { 0 SUCCESS }
    DRIVER => { -1 DEVICE_NOT_FOUND, -32 INVALID_PLATFORM, -33 INVALID_DEVICE, -1001 PLATFORM_NOT_FOUND_KHR }
    "another program may have the device to itself; end it, or choose another device" => { -2 DEVICE_NOT_AVAILABLE }
    "kiln needs a driver that compiles OpenCL C; install the full one" => {
        -3 COMPILER_NOT_AVAILABLE, -16 LINKER_NOT_AVAILABLE
    }
    MEMORY => { -4 MEM_OBJECT_ALLOCATION_FAILURE, -12 MAP_FAILURE, -61 INVALID_BUFFER_SIZE }
    "the device ran out of memory, registers or time; use smaller shapes, or compile for this device" => {
        -5 OUT_OF_RESOURCES
    }
    "the driver ran out of main memory; use smaller shapes, or end other programs" => { -6 OUT_OF_HOST_MEMORY }
    "the device cannot time its commands; run without a profile" => {
        -7 PROFILING_INFO_NOT_AVAILABLE, -35 INVALID_QUEUE_PROPERTIES
    }
    "the driver's compiler refused the source, which `kiln compile --emit opencl` shows" => {
        -11 BUILD_PROGRAM_FAILURE, -15 COMPILE_PROGRAM_FAILURE, -17 LINK_PROGRAM_FAILURE
    }
    "kiln needs OpenCL C 1.2; update the driver" => {
        -43 INVALID_BUILD_OPTIONS, -66 INVALID_COMPILER_OPTIONS, -67 INVALID_LINKER_OPTIONS
    }
    "a cached program may be damaged; empty kiln's cache and the driver's" => {
        -42 INVALID_BINARY, -45 INVALID_PROGRAM_EXECUTABLE, -46 INVALID_KERNEL_NAME, -47 INVALID_KERNEL_DEFINITION
    }
    OTHER_DEVICE => {
        -54 INVALID_WORK_GROUP_SIZE, -55 INVALID_WORK_ITEM_SIZE, -63 INVALID_GLOBAL_WORK_SIZE,
        -72 MAX_SIZE_RESTRICTION_EXCEEDED
    }
    EARLIER => { -14 EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, -34 INVALID_CONTEXT, -36 INVALID_COMMAND_QUEUE }
    MISUSE => {
        -8 MEM_COPY_OVERLAP, -9 IMAGE_FORMAT_MISMATCH, -10 IMAGE_FORMAT_NOT_SUPPORTED, -13 MISALIGNED_SUB_BUFFER_OFFSET,
        -18 DEVICE_PARTITION_FAILED, -19 KERNEL_ARG_INFO_NOT_AVAILABLE, -30 INVALID_VALUE, -31 INVALID_DEVICE_TYPE,
        -37 INVALID_HOST_PTR, -38 INVALID_MEM_OBJECT, -39 INVALID_IMAGE_FORMAT_DESCRIPTOR, -40 INVALID_IMAGE_SIZE,
        -41 INVALID_SAMPLER, -44 INVALID_PROGRAM, -48 INVALID_KERNEL, -49 INVALID_ARG_INDEX, -50 INVALID_ARG_VALUE,
        -51 INVALID_ARG_SIZE, -52 INVALID_KERNEL_ARGS, -53 INVALID_WORK_DIMENSION, -56 INVALID_GLOBAL_OFFSET,
        -57 INVALID_EVENT_WAIT_LIST, -58 INVALID_EVENT, -59 INVALID_OPERATION, -60 INVALID_GL_OBJECT,
        -62 INVALID_MIP_LEVEL, -64 INVALID_PROPERTY, -65 INVALID_IMAGE_DESCRIPTOR, -68 INVALID_DEVICE_PARTITION_COUNT,
        -69 INVALID_PIPE_SIZE, -70 INVALID_DEVICE_QUEUE, -71 INVALID_SPEC_ID, -1000 INVALID_GL_SHAREGROUP_REFERENCE_KHR
    }
}

impl Status {
    /// One that no specification names.
    pub(crate) const UNKNOWN: Status = Status(i32::MIN);

    /// Every status that has a name.
    pub fn known() -> impl Iterator<Item = Status> {
        KNOWN.iter().map(|&(status, ..)| status)
    }

    /// The status in a message of a compiled library, if an OpenCL function failed.
    pub fn in_message(message: &str) -> Option<Status> {
        let (_, rest) = message.strip_prefix("cl")?.split_once(" (")?;
        Some(Status(rest.split_once(')')?.0.parse().ok()?))
    }

    /// Its name in C.
    pub fn name(self) -> &'static str {
        self.row().map_or("a status of the driver's own", |row| row.1)
    }

    /// What it means for the user of a model, and what they can do.
    pub fn hint(self) -> &'static str {
        self.row().map_or("look the number up in the driver's documentation", |row| row.2)
    }

    fn row(self) -> Option<&'static (Status, &'static str, &'static str)> {
        KNOWN.iter().find(|(status, ..)| *status == self)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({})", self.name(), self.0)
    }
}

#[cfg(test)]
mod tests {
    use itertools::{Itertools, chain};
    use opencl3::error_codes::ClError;

    use super::*;
    use crate::Error;

    #[test]
    fn every_status_of_the_specification_has_its_name() {
        let codes = chain!([-1001, -1000], -72..=-30, -19..=0).collect_vec();
        assert_eq!(Status::known().map(|status| status.0).sorted().collect_vec(), codes);
        for status in Status::known() {
            assert_eq!(status.name(), ClError(status.0).to_string());
        }
    }

    #[test]
    fn a_message_gives_its_status_back() {
        for status in Status::known().chain([Status(-9999)]) {
            assert_eq!(Status::in_message(&Error::Call { call: "clFinish", status }.to_string()), Some(status));
        }
        assert_eq!(Status::in_message("input \"x\" (1) is missing"), None);
    }
}
