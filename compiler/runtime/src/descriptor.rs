//! The description of itself that every library carries, as JSON.

use std::fmt;

use itertools::Itertools;
use kiln_tensor::{DType, Dim};
use serde::{Deserialize, Serialize};

use crate::Entry;

/// What a library takes, gives and does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Descriptor {
    /// The [`FORMAT`](crate::abi::FORMAT) it was compiled with.
    pub format: u32,
    /// The prefix of its symbols.
    pub name: String,
    /// The machine it was compiled for.
    pub target: String,
    /// The OpenCL device it was compiled for, if it uses one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// The functions it exports.
    pub entry_points: Vec<String>,
    /// What it takes, in order.
    pub inputs: Vec<Port>,
    /// What it gives, in order.
    pub outputs: Vec<Port>,
    /// What each context keeps from run to run. It is among neither the inputs nor the outputs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub state: Vec<StateInfo>,
    /// The size of its weights, as packed.
    pub weight_bytes: u64,
    /// The name of the file beside it that holds them, unless it does so itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weights_file: Option<String>,
    /// The memory of a context for intermediate values, at [`Dim::estimate`].
    pub arena_bytes: u64,
    /// Its launches, in program order.
    pub kernels: Vec<KernelInfo>,
}

impl Descriptor {
    /// Whether it exports a function.
    pub fn exports(&self, entry: Entry) -> bool {
        self.entry_points.contains(&entry.symbol(&self.name))
    }

    /// The text that a library carries.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it holds only strings, numbers and lists")
    }
}

/// An input or an output.
///
/// In C it is one `kiln_tensor` of elements, followed by one of shapes if it is a sequence, and then by one that says
/// whether it is present if it is optional.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    /// Its name in the model.
    pub name: String,
    /// The element type.
    #[serde(with = "dtype_name")]
    pub dtype: DType,
    /// The size of each axis. The elements of a sequence lie along one axis.
    pub shape: Vec<Extent>,
    /// Whether it is a list of tensors.
    pub sequence: bool,
    /// Whether it may hold nothing.
    pub optional: bool,
    /// Whether it is an input that may be left out in favour of the model's own value.
    pub has_default: bool,
    /// For a classifier's output, the labels that its elements are positions in, or that its columns stand for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<String>,
}

impl Port {
    /// The number of `kiln_tensor`s that stand for it.
    pub fn tensor_count(&self) -> usize {
        1 + usize::from(self.sequence) + usize::from(self.optional)
    }

    /// Its type as text, such as `float[batch, 3]` or `seq(int64)`.
    pub fn type_text(&self) -> String {
        let dtype = self.dtype;
        let content = if self.sequence {
            format!("seq({dtype})")
        } else {
            format!("{dtype}[{}]", self.shape.iter().format(", "))
        };
        if self.optional { format!("optional({content})") } else { content }
    }
}

/// An input of the model that one of its outputs feeds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateInfo {
    /// The name of the input.
    pub input: String,
    /// The name of the output.
    pub output: String,
    /// The element type.
    #[serde(with = "dtype_name")]
    pub dtype: DType,
    /// The size of each axis of the input.
    pub shape: Vec<Extent>,
    /// The axis along which it grows in place. Without one, each run writes all of it.
    pub growing_axis: Option<usize>,
}

/// The size of an axis.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Extent {
    /// The same in every run.
    Fixed(usize),
    /// The name of a symbol, or an expression in symbols.
    Symbolic(String),
}

impl From<&Dim> for Extent {
    fn from(dim: &Dim) -> Extent {
        let text = || dim.as_symbol().map_or_else(|| dim.to_string(), |symbol| symbol.name.to_string());
        dim.as_usize().map_or_else(|| Extent::Symbolic(text()), Extent::Fixed)
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Extent::Fixed(size) => size.fmt(f),
            Extent::Symbolic(text) => text.fmt(f),
        }
    }
}

/// One launch of a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelInfo {
    /// The function it runs, which other launches may share.
    pub function: String,
    /// How its loops were chosen.
    pub schedule: String,
    /// Whether it runs on the library's [`device`](Descriptor::device), and not as native code.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_device: bool,
    /// The source nodes it came from.
    pub nodes: Vec<String>,
    /// The arithmetic it does.
    pub flops: Cost,
    /// The memory it reads and writes.
    pub bytes: Cost,
    /// The size of its weights, as packed; 0 if the library does not say.
    #[serde(default)]
    pub weight_bytes: u64,
}

/// An amount that may depend on the shapes of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// An expression in symbols.
    pub text: String,
    /// Its value at [`Dim::estimate`].
    pub estimate: i64,
}

impl From<&Dim> for Cost {
    fn from(dim: &Dim) -> Cost {
        Cost { text: dim.to_string(), estimate: dim.estimate() }
    }
}

mod dtype_name {
    use kiln_tensor::DType;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(dtype: &DType, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(dtype.name())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DType, D::Error> {
        let name = String::deserialize(deserializer)?;
        DType::from_name(&name).ok_or_else(|| D::Error::custom(format!("unknown element type {name:?}")))
    }
}
