//! The inputs and outputs of a model or a library.

use indexmap::IndexMap;
use kiln_graph::{Model, Op, Type};
use kiln_runtime::{Descriptor, Extent, Port};
use kiln_tensor::{Datum, Dim, Shape, TensorType};

use crate::data::conform;
use crate::{Bindings, InputError, Result, Values, random_tensor};

/// The names and declared types of what a model takes and gives.
#[derive(Clone, Debug)]
pub struct Signature {
    /// What it takes, in order.
    pub inputs: IndexMap<String, Type>,
    /// The inputs that may be left out, because they have an initializer.
    pub defaults: Vec<String>,
    /// What it gives, in order. Names may repeat.
    pub outputs: Vec<(String, Type)>,
}

impl From<&Model> for Signature {
    fn from(model: &Model) -> Signature {
        let graph = &model.graph;
        let has_default = |&input: &_| matches!(graph[graph.producer(input)].op, Op::Input { default: Some(_) });
        Signature {
            inputs: graph.inputs().map(|input| (graph[input].name.to_string(), graph[input].ty.clone())).collect(),
            defaults: graph.inputs().filter(has_default).map(|input| graph[input].name.to_string()).collect(),
            outputs: graph.outputs.iter().map(|port| (port.info.name.to_string(), port.info.ty.clone())).collect(),
        }
    }
}

impl From<&Descriptor> for Signature {
    fn from(descriptor: &Descriptor) -> Signature {
        let typed = |port: &Port| (port.name.clone(), port_type(port));
        Signature {
            inputs: descriptor.inputs.iter().map(typed).collect(),
            defaults: descriptor.inputs.iter().filter(|port| port.has_default).map(|port| port.name.clone()).collect(),
            outputs: descriptor.outputs.iter().map(typed).collect(),
        }
    }
}

fn port_type(port: &Port) -> Type {
    let dim = |extent: &Extent| match extent {
        Extent::Fixed(size) => Dim::from(*size),
        Extent::Symbolic(name) => Dim::symbol(name),
    };
    let content = if port.sequence {
        Type::Sequence(Box::new(Type::Unranked(port.dtype)))
    } else {
        TensorType::new(port.dtype, Shape::from_iter(port.shape.iter().map(dim))).into()
    };
    if port.optional { Type::Optional(Box::new(content)) } else { content }
}

impl Signature {
    /// The declared type of an input.
    pub fn input(&self, name: &str) -> Result<&Type, InputError> {
        self.inputs.get(name).ok_or_else(|| InputError::unknown(name, self.inputs.keys()))
    }

    /// The inputs by position, converted to their element types. One that is left out is an empty optional.
    pub fn arrange(&self, inputs: &Values) -> Result<Vec<Datum>, InputError> {
        inputs.keys().try_for_each(|name| self.input(name).map(drop))?;
        let arrange = |(name, declared): (&String, &Type)| {
            inputs.get(name).map_or(Ok(Datum::Optional(None)), |datum| conform_datum(name, datum, declared))
        };
        self.inputs.iter().map(arrange).collect()
    }

    /// A [`random_tensor`] for each input that must be given. A dim that `bindings` leave open has the size `open`.
    pub fn sample(&self, bindings: &Bindings, open: usize, seed: u64) -> Result<Values> {
        let sizes = bindings.sizes(self)?;
        let size = |dim: &Dim| dim.as_usize().or_else(|| sizes.get(&*dim.as_symbol()?.name).copied()).unwrap_or(open);
        let required = self.inputs.iter().filter(|(name, _)| !self.defaults.contains(name));
        let sample = |((name, declared), position): ((&String, &Type), u64)| {
            let tensor = bindings.constants.get(name).cloned().or_else(|| {
                let (Type::Tensor(TensorType { dtype, .. }) | Type::Unranked(dtype)) = declared else { return None };
                let declared_shape = || Some(declared.as_tensor()?.shape.iter().map(size).collect());
                let shape = bindings.shapes.get(name).cloned().or_else(declared_shape)?;
                random_tensor(*dtype, &shape, seed.wrapping_add(position))
            });
            let refusal = || InputError::NoSample { input: name.clone(), declared: declared.clone() };
            Ok((name.clone(), tensor.ok_or_else(refusal)?.into()))
        };
        required.zip(0..).map(sample).collect()
    }
}

fn conform_datum(input: &str, datum: &Datum, declared: &Type) -> Result<Datum, InputError> {
    Ok(match (datum, declared) {
        (Datum::Tensor(tensor), Type::Tensor(_) | Type::Unranked(_)) => conform(input, tensor, declared)?.into(),
        (Datum::Tensor(_) | Datum::Sequence(_), Type::Optional(item)) => {
            Datum::Optional(Some(Box::new(conform_datum(input, datum, item)?)))
        }
        (Datum::Optional(Some(item)), _) => conform_datum(input, item, declared)?,
        (Datum::Sequence(items), Type::Sequence(item)) => {
            Datum::Sequence(items.iter().map(|datum| conform_datum(input, datum, item)).collect::<Result<_, _>>()?)
        }
        // The runtime refuses a value of the wrong kind.
        _ => datum.clone(),
    })
}
