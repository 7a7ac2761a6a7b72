//! Models before they are compiled.

use std::collections::BTreeMap;
use std::path::PathBuf;

use kiln::graph::expand::{ExpandError, expand};
use kiln::graph::{self, Type};
use kiln::tensor::{DType, Dim};
use kiln::{Bindings, Signature, Values, formats};
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use prost::Message;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::array::Elements;
use crate::error::raise;

/// A model of ONNX operators.
#[pyclass(frozen, module = "kiln._native")]
pub struct Model(graph::Model);

#[pymethods]
impl Model {
    /// Reads a file, binary or text. It stays mapped while the model lives.
    #[staticmethod]
    fn load(py: Python, path: PathBuf) -> PyResult<Model> {
        apart(py, || kiln::load(path)).map(Model)
    }

    #[staticmethod]
    fn from_bytes(py: Python, data: &[u8]) -> PyResult<Model> {
        apart(py, || Ok(formats::from_bytes(data.to_vec(), None)?)).map(Model)
    }

    /// The binary form, with any external data inside.
    fn to_bytes(&self, py: Python) -> PyResult<Vec<u8>> {
        apart(py, || Ok(formats::to_bytes(&self.0)?))
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        apart(py, || Ok(formats::save(&self.0, path)?))
    }

    /// A hash of all that it holds, whichever files and form it came from.
    fn digest(&self, py: Python) -> PyResult<String> {
        apart(py, || {
            let (mut proto, mut hasher) = (formats::export(&self.0)?, blake3::Hasher::new());
            // Encoding would copy the weights, so their hashes stand in for them.
            proto.for_each_tensor(|tensor| tensor.raw_data = blake3::hash(&tensor.raw_data).as_bytes().to_vec().into());
            Ok(hasher.update(&proto.encode_to_vec()).finalize().to_string())
        })
    }

    /// The fields of onnxruntime's `ModelMetadata`.
    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let proto = apart(py, || Ok(formats::export(&self.0)?))?;
        let (graph, fields) = (proto.graph.unwrap_or_default(), PyDict::new(py));
        let custom = proto.metadata_props.into_iter().map(|entry| (entry.key, entry.value));
        fields.set_item("producer_name", proto.producer_name)?;
        fields.set_item("graph_name", graph.name)?;
        fields.set_item("graph_description", String::from_utf8_lossy(&graph.doc_string))?;
        fields.set_item("domain", proto.domain)?;
        fields.set_item("description", String::from_utf8_lossy(&proto.doc_string))?;
        fields.set_item("version", proto.model_version)?;
        fields.set_item("custom_metadata_map", BTreeMap::from_iter(custom))?;
        Ok(fields)
    }

    fn inputs(&self) -> Vec<Declaration> {
        let Signature { inputs, defaults, .. } = Signature::from(&self.0);
        inputs.into_iter().map(|(name, ty)| Declaration { has_default: defaults.contains(&name), name, ty }).collect()
    }

    fn outputs(&self) -> Vec<Declaration> {
        let outputs = Signature::from(&self.0).outputs.into_iter();
        outputs.map(|(name, ty)| Declaration { name, ty, has_default: false }).collect()
    }

    /// The model with these shapes of inputs and sizes of named dims.
    fn bind(&self, py: Python, shapes: Vec<(String, Vec<usize>)>, dims: Vec<(String, usize)>) -> PyResult<Model> {
        let (shapes, dims) = (shapes.into_iter().collect(), dims.into_iter().collect());
        apart(py, || Bindings { shapes, dims, ..Bindings::default() }.apply(&self.0)).map(Model)
    }

    /// The model with each input that has an initializer made a constant.
    fn frozen(&self, py: Python) -> PyResult<Model> {
        apart(py, || Bindings { freeze: true, ..Bindings::default() }.apply(&self.0)).map(Model)
    }

    /// Whether an axis or a rank in it is known only once the inputs are.
    fn needs_inputs(&self, py: Python) -> PyResult<bool> {
        let is_unranked = |ty: &Type| matches!(ty, Type::Unranked(_));
        let needs_constant = || matches!(expand(&self.0), Err(ExpandError::NeedsConstant { .. }));
        apart(py, || Ok(Signature::from(&self.0).inputs.values().any(is_unranked) || needs_constant()))
    }

    /// The model fixed to the shapes of dense arrays, and to the values of those that decide an axis or a rank.
    fn specialise(&self, py: Python, arrays: Vec<(String, Bound<PyUntypedArray>)>) -> PyResult<Model> {
        let (signature, mut values) = (Signature::from(&self.0), Values::new());
        for (name, array) in arrays {
            let refusal = || PyValueError::new_err(format!("input {name:?} must be a dense array"));
            let dtype = element_type(signature.input(&name).map_err(raise)?).ok_or_else(refusal)?;
            let tensor = Elements::new(dtype, array.dtype())?.admit(&array).ok_or_else(refusal)?.to_tensor()?;
            values.insert(name, tensor.into());
        }
        apart(py, || kiln::specialise(&self.0, &values)).map(Model)
    }
}

/// Does the compiler's work, while Python's other threads go on.
fn apart<T: Send>(py: Python, work: impl FnOnce() -> kiln::Result<T> + Send) -> PyResult<T> {
    py.detach(|| kiln::on_deep_stack(work).flatten().map_err(raise))
}

/// What a model says of an input or output.
#[pyclass(frozen, module = "kiln._native")]
pub struct Declaration {
    #[pyo3(get)]
    name: String,
    #[pyo3(get)]
    has_default: bool,
    ty: Type,
}

#[derive(IntoPyObject)]
enum Size {
    Fixed(usize),
    Named(String),
}

#[pymethods]
impl Declaration {
    /// Its type as onnxruntime spells it, if it is stated.
    #[getter]
    fn r#type(&self) -> Option<String> {
        spell(&self.ty)
    }

    /// The element type, if it is a tensor or an optional one.
    #[getter]
    fn dtype(&self) -> Option<&'static str> {
        element_type(&self.ty).map(DType::name)
    }

    /// For a tensor of known rank, the size or the name of each axis that has either.
    #[getter]
    fn shape(&self) -> Option<Vec<Option<Size>>> {
        let size = |dim: &Dim| {
            let name = dim.as_symbol().map(|symbol| &symbol.name).filter(|name| !name.starts_with('?'));
            dim.as_usize().map(Size::Fixed).or(name.map(|name| Size::Named(name.to_string())))
        };
        Some(content(&self.ty).as_tensor()?.shape.iter().map(size).collect())
    }
}

fn content(ty: &Type) -> &Type {
    if let Type::Optional(content) = ty { content } else { ty }
}

fn element_type(ty: &Type) -> Option<DType> {
    match content(ty) {
        Type::Tensor(ty) => Some(ty.dtype),
        Type::Unranked(dtype) => Some(*dtype),
        _ => None,
    }
}

fn spell(ty: &Type) -> Option<String> {
    Some(match ty {
        Type::Unknown => return None,
        Type::Tensor(_) | Type::Unranked(_) => format!("tensor({})", element_type(ty)?),
        Type::Sequence(item) => format!("seq({})", spell(item)?),
        Type::Optional(content) => format!("optional({})", spell(content)?),
        Type::Map(key, value) => format!("map({key},{})", spell(value)?),
    })
}
