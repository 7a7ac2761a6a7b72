//! What the generated code, the C header and this crate agree on.

use bytemuck::{Pod, Zeroable};

/// The version of the descriptor and of everything in this module.
pub const FORMAT: u32 = 1;

/// The most axes of an input or output.
pub const MAX_RANK: usize = 16;

/// The most threads of a context.
pub const MAX_THREADS: usize = 1024;

/// The size that a query reports where it depends on the data, and that pads a row of a sequence's shapes.
pub const NO_SIZE: i64 = -1;

/// C's `kiln_tensor`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct RawTensor {
    /// The address of the elements.
    pub data: u64,
    /// The `TensorProto.DataType` code.
    pub dtype: i32,
    /// The number of axes.
    pub rank: i32,
    /// The size of each axis.
    pub shape: [i64; MAX_RANK],
}

/// C's `kiln_kernel_profile`: totals over the launches of one kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct KernelProfile {
    /// How often it ran.
    pub launches: i64,
    /// The time it took.
    pub nanoseconds: i64,
    /// The arithmetic it did.
    pub flops: i64,
    /// The memory it read and wrote.
    pub bytes: i64,
}

macro_rules! entries {
    (
        all { $($(#[$doc:meta])* $variant:ident $suffix:literal,)* }
        some { $($(#[$other_doc:meta])* $other:ident $other_suffix:literal,)* }
    ) => {
        /// A function that a library exports.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Entry {
            $($(#[$doc])* $variant,)*
            $($(#[$other_doc])* $other,)*
        }

        impl Entry {
            /// Those that every shared library has, in order of declaration.
            pub const ALL: &[Entry] = &[$(Entry::$variant),*];
            /// Those that only some kinds of library have.
            pub const OPTIONAL: &[Entry] = &[$(Entry::$other),*];

            /// Its symbol in a library with this prefix.
            pub fn symbol(self, prefix: &str) -> String {
                let suffix = match self {
                    $(Entry::$variant => $suffix,)*
                    $(Entry::$other => $other_suffix,)*
                };
                format!("{prefix}_{suffix}")
            }
        }
    };
}

entries! {
    all {
        /// `(context **, threads) -> status`
        Create "create",
        /// `(context **, threads, parallel_for, user) -> status`
        CreateWith "create_with",
        /// `(context)`
        Destroy "destroy",
        /// `(context, inputs, outputs) -> status`
        Run "run_tensors",
        /// `(context, inputs, outputs) -> status`
        OutputShapes "output_shapes",
        /// `(context, inputs) -> status`
        Reserve "reserve",
        /// `(context) -> text`
        Error "error",
        /// `(context, profiles)`
        Profile "profile",
        /// `() -> text`
        Descriptor "kiln_descriptor",
    }
    some {
        /// `(context **, threads, parallel_for, user, path) -> status`, where the weights are in a file.
        CreateFrom "create_from",
        /// `(context **, arena, bytes) -> status`, without an operating system.
        CreateIn "create_in",
        /// `(context) -> bytes`, without an operating system.
        ArenaUsed "arena_used",
        /// `(context, inputs, length) -> status`, with state.
        ReserveState "reserve_state",
        /// `(context)`, with state.
        Reset "reset",
        /// `(context, length) -> status`, with state that all grows in place.
        Truncate "truncate",
    }
}

macro_rules! statuses {
    ($($variant:ident = $code:literal, $name:literal, $meaning:literal;)*) => {
        /// How a call ended.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Status {
            $(#[doc = concat!("`", $name, "`: ", $meaning, ".")] $variant = $code,)*
        }

        impl Status {
            /// Every status, in order of code.
            pub const ALL: &[Status] = &[$(Status::$variant),*];

            /// Its name in C.
            pub fn c_name(self) -> &'static str {
                match self { $(Status::$variant => $name,)* }
            }

            /// What it means.
            pub fn meaning(self) -> &'static str {
                match self { $(Status::$variant => $meaning,)* }
            }
        }
    };
}

statuses! {
    Ok = 0, "KILN_OK", "success";
    Argument = 1, "KILN_ERROR_ARGUMENT", "a pointer is null or the number of threads is negative";
    Type = 2, "KILN_ERROR_TYPE", "a tensor has the wrong element type";
    Shape = 3, "KILN_ERROR_SHAPE", "a tensor has the wrong rank or size";
    Requirement = 4, "KILN_ERROR_REQUIREMENT", "the inputs do not meet what a node of the model needs";
    Index = 5, "KILN_ERROR_INDEX", "an index in the data is out of range";
    TooLarge = 6, "KILN_ERROR_TOO_LARGE", "a tensor would be too large to address";
    Memory = 7, "KILN_ERROR_MEMORY", "memory could not be allocated";
    Cpu = 8, "KILN_ERROR_CPU", "this CPU lacks instructions that the library was compiled to use";
    Device = 9, "KILN_ERROR_DEVICE", "the OpenCL device is missing or has failed";
    WeightsMissing = 10, "KILN_ERROR_WEIGHTS_MISSING", "the library's .weights file cannot be opened";
    WeightsMismatch = 11, "KILN_ERROR_WEIGHTS_MISMATCH", "the .weights file is cut short, or belongs to another library";
}

impl Status {
    /// The status with this code.
    pub fn from_code(code: i32) -> Option<Status> {
        Status::ALL.iter().copied().find(|&status| status as i32 == code)
    }
}
