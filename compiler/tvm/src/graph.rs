//! Graphs whose parts are known to agree.

use std::ops::Range;
use std::path::Path;

use encoding_rs::UTF_8;
use kiln_tensor::{DType, Shape, Tensor, TensorType};

use crate::attributes::Attributes;
use crate::dltype::DlType;
use crate::error::with_file;
use crate::{Place, Result, TvmError, json};

/// A graph of `tvm_op` nodes that TVM compiled, or one of NNVM's named operators.
///
/// The results of its nodes, called entries, are numbered in order.
#[derive(Clone, Debug)]
pub struct Graph {
    /// Each reads only entries of those before it.
    pub(crate) nodes: Vec<Node>,
    /// The entries that it gives.
    pub(crate) heads: Vec<usize>,
    /// The type and storage of each entry. Only a graph without a `tvm_op` may lack them.
    pub(crate) entries: Option<Vec<Entry>>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub kind: Kind,
    pub attributes: Attributes,
    pub operands: Vec<usize>,
    pub results: Range<usize>,
}

#[derive(Clone, Debug)]
pub enum Kind {
    /// An input or a weight. It has one result, and a name that no other has.
    Input,
    /// A `tvm_op`.
    Call { function: String, flatten: bool },
    /// An operator of NNVM.
    Named(String),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub dltype: DlType,
    pub dtype: DType,
    pub dims: Vec<usize>,
    pub storage: i64,
}

impl Graph {
    /// Reads a file of graph JSON.
    pub fn load(path: impl AsRef<Path>) -> Result<Graph> {
        with_file(path.as_ref(), |bytes| Graph::parse(&bytes))
    }

    /// Reads graph JSON in UTF-8, or in the UTF-16 that a byte-order mark announces.
    pub fn parse(json: &[u8]) -> Result<Graph> {
        let (text, encoding, is_damaged) = UTF_8.decode(json);
        // Replacing bytes could merge names, or part them from those of the params.
        if is_damaged && let Some(line) = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)) {
            return Err(TvmError::Encoding { line: line + 1, encoding: encoding.name() });
        }
        json::parse(&text)
    }

    /// Whether a file begins as graph JSON does, and no ONNX model.
    pub fn is_json(bytes: &[u8]) -> bool {
        const SAMPLE: usize = 256;
        UTF_8.decode(&bytes[..bytes.len().min(SAMPLE)]).0.trim_start().starts_with('{')
    }
}

impl Node {
    pub fn place(&self) -> &Place {
        &self.attributes.place
    }
}

impl Entry {
    pub fn shape(&self) -> Vec<usize> {
        self.dltype.shape(&self.dims)
    }

    pub fn ty(&self) -> TensorType {
        TensorType::new(self.dtype, Shape::from_iter(self.shape()))
    }

    pub fn bytes(&self) -> usize {
        self.shape().iter().product::<usize>() * self.dtype.size()
    }

    /// Checks that the input `name` can take a tensor.
    pub fn admit(&self, name: &str, tensor: &Tensor) -> Result<()> {
        let (expected, found) = (self.ty(), tensor.ty());
        if expected == found {
            return Ok(());
        }
        Err(TvmError::InputType { name: name.into(), expected: expected.into(), found: found.into() })
    }
}
