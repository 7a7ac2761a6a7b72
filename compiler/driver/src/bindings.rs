//! Fixing at compile time what a model leaves open.

use indexmap::IndexMap;
use itertools::Itertools;
use kiln_graph::expand::{ExpandError, expand};
use kiln_graph::{Graph, Model, Node, Op, Rewriter, Type, ValueInfo};
use kiln_tensor::{Atom, Datum, Dim, Shape, Tensor, TensorType};

use crate::data::{Values, conform};
use crate::{InputError, Result, Signature};

/// Shapes, sizes and values for the inputs of a model.
#[derive(Clone, Debug, Default)]
pub struct Bindings {
    /// The shapes of inputs. Each also fixes the named dims that the input is declared with.
    pub shapes: IndexMap<String, Vec<usize>>,
    /// The sizes of named dims.
    pub dims: IndexMap<String, usize>,
    /// Inputs to turn into constants.
    pub constants: IndexMap<String, Tensor>,
    /// Whether every input that has an initializer becomes that constant.
    pub freeze: bool,
}

impl Bindings {
    /// The model with all of this fixed.
    pub fn apply(&self, model: &Model) -> Result<Model> {
        let graph = &model.graph;
        let sizes = self.sizes(&model.into())?;
        let is_expanded = is_expanded(graph);
        let mut rewriter = Rewriter::new(graph);
        for (id, node) in graph.nodes() {
            let (Op::Input { default }, Some(value)) = (&node.op, graph.results(id).next()) else {
                rewriter.keep(id);
                continue;
            };
            let (op, ty) = self.bind(&graph[value], default.as_ref(), &sizes)?;
            if is_expanded && ty != graph[value].ty {
                return Err(InputError::Expanded(graph[value].name.to_string()).into());
            }
            let bound = rewriter.new.add(Node { op, ..node.clone() }, [ValueInfo { ty, ..graph[value].clone() }]);
            rewriter.forward(id, bound);
        }
        Ok(Model { graph: rewriter.finish(), ..model.clone() })
    }

    fn bind(&self, input: &ValueInfo, default: Option<&Tensor>, sizes: &Sizes) -> Result<(Op, Type), InputError> {
        let name = &*input.name;
        let constant = match self.constants.get(name) {
            Some(tensor) => Some(conform(name, tensor, &input.ty)?),
            None => default.filter(|_| self.freeze).cloned(),
        };
        if let Some(tensor) = constant {
            check_shape(name, &input.ty, tensor.shape())?;
            return Ok((Op::Constant(tensor.clone()), tensor.ty().into()));
        }
        let ty = match self.shapes.get(name) {
            Some(shape) => with_shape(name, &input.ty, shape)?,
            None => with_sizes(&input.ty, sizes),
        };
        // An initializer of another shape than the one that was asked for can no longer stand in.
        let fits = |default: &&Tensor| check_shape(name, &ty, default.shape()).is_ok();
        Ok((Op::Input { default: default.filter(fits).cloned() }, ty))
    }

    /// The size of each named dim that is fixed, directly or by the shape of an input.
    pub(crate) fn sizes(&self, signature: &Signature) -> Result<Sizes, InputError> {
        self.constants.keys().try_for_each(|name| signature.input(name).map(drop))?;
        self.shapes.iter().try_for_each(|(name, shape)| check_shape(name, signature.input(name)?, shape))?;
        let shapes = || signature.inputs.iter().filter_map(|(name, ty)| Some((name, &ty.as_tensor()?.shape)));
        let symbols = shapes().flat_map(|(_, shape)| shape.iter()).flat_map(Dim::symbols);
        let known = symbols.map(|symbol| symbol.name.to_string()).unique().collect_vec();
        if let Some(name) = self.dims.keys().find(|name| !known.contains(name)) {
            return Err(InputError::UnknownDim { name: name.clone(), known });
        }
        let mut sizes = self.dims.clone();
        for (input, shape) in shapes() {
            let given = self.constants.get(input).map(Tensor::shape).or(self.shapes.get(input).map(Vec::as_slice));
            for (dim, &size) in shape.iter().zip(given.into_iter().flatten()) {
                let Some(symbol) = dim.as_symbol() else { continue };
                // Exporters reuse names for dims that differ, so only a size that was asked for must be met.
                if let Some(&fixed) = self.dims.get(&*symbol.name).filter(|&&fixed| fixed != size) {
                    return Err(InputError::Conflict {
                        input: input.into(),
                        dim: symbol.name.to_string(),
                        size,
                        fixed,
                    });
                }
                sizes.entry(symbol.name.to_string()).or_insert(size);
            }
        }
        Ok(sizes)
    }
}

type Sizes = IndexMap<String, usize>;

/// The model fixed to the shapes of `inputs`, and to the values of those that decide an axis or a rank.
/// Initializers that `inputs` do not override become constants. A model of core operators stays as it is.
///
/// The result takes what [`inputs_of`] leaves of `inputs`.
pub fn specialise(model: &Model, inputs: &Values) -> Result<Model> {
    if is_expanded(&model.graph) {
        return Ok(model.clone());
    }
    let mut model = without_defaults(model, inputs);
    let tensors = || inputs.iter().filter_map(|(name, datum)| Some((name, held_tensor(datum)?)));
    let shapes = tensors().map(|(name, tensor)| (name.clone(), tensor.shape().to_vec())).collect();
    model = Bindings { shapes, freeze: true, ..Bindings::default() }.apply(&model)?;
    while let Err(ExpandError::NeedsConstant { inputs: deciding, .. }) = expand(&model) {
        let decides = |name: &str| deciding.iter().any(|input| **input == *name) && has_input(&model.graph, name);
        let constants = tensors().filter(|(name, _)| decides(name));
        let constants: IndexMap<_, _> = constants.map(|(name, tensor)| (name.clone(), tensor.clone())).collect();
        if constants.is_empty() {
            break;
        }
        model = Bindings { constants, ..Bindings::default() }.apply(&model)?;
    }
    Ok(model)
}

/// Those of `values` that are inputs of the model.
pub fn inputs_of(model: &Model, values: &Values) -> Values {
    let graph = &model.graph;
    let given = graph.inputs().filter_map(|input| values.get_key_value(&*graph[input].name));
    given.map(|(name, datum)| (name.clone(), datum.clone())).collect()
}

/// Whether it has nodes with the shapes of their operands built in.
fn is_expanded(graph: &Graph) -> bool {
    graph.nodes().any(|(_, node)| !matches!(node.op, Op::Onnx(_) | Op::Input { .. } | Op::Constant(_)))
}

fn has_input(graph: &Graph, name: &str) -> bool {
    graph.inputs().any(|input| *graph[input].name == *name)
}

fn held_tensor(datum: &Datum) -> Option<&Tensor> {
    if let Datum::Optional(item) = datum { item.as_ref()?.as_tensor() } else { datum.as_tensor() }
}

fn without_defaults(model: &Model, overridden: &Values) -> Model {
    let graph = &model.graph;
    let mut rewriter = Rewriter::new(graph);
    for (id, node) in graph.nodes() {
        match node.op {
            Op::Input { .. } if graph.results(id).any(|value| overridden.contains_key(&*graph[value].name)) => {
                rewriter.replace(id, Node { op: Op::Input { default: None }, ..node.clone() });
            }
            _ => rewriter.keep(id),
        }
    }
    Model { graph: rewriter.finish(), ..model.clone() }
}

fn with_shape(input: &str, declared: &Type, shape: &[usize]) -> Result<Type, InputError> {
    match declared {
        Type::Tensor(TensorType { dtype, .. }) | Type::Unranked(dtype) => {
            Ok(TensorType::new(*dtype, Shape::from_iter(shape.iter().copied())).into())
        }
        Type::Optional(item) => Ok(Type::Optional(Box::new(with_shape(input, item, shape)?))),
        _ => Err(InputError::NotATensor { input: input.into(), declared: declared.clone() }),
    }
}

fn with_sizes(declared: &Type, sizes: &Sizes) -> Type {
    let Type::Tensor(ty) = declared else { return declared.clone() };
    let mut size = |atom: &Atom| match atom {
        Atom::Symbol(symbol) => sizes.get(&*symbol.name).map(|&size| size.into()),
        _ => None,
    };
    TensorType::new(ty.dtype, Shape::from_iter(ty.shape.iter().map(|dim| dim.substitute(&mut size)))).into()
}

fn check_shape(input: &str, declared: &Type, shape: &[usize]) -> Result<(), InputError> {
    let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
    if count.is_none_or(|count| count > Dim::LIMIT as usize) {
        return Err(InputError::TooLarge { input: input.into(), shape: shape.to_vec() });
    }
    let Type::Tensor(ty) = declared else { return Ok(()) };
    let admits = |(dim, &size): (&Dim, &usize)| dim.as_usize().is_none_or(|fixed| fixed == size);
    if ty.shape.len() != shape.len() || !ty.shape.iter().zip(shape).all(admits) {
        return Err(InputError::Shape { input: input.into(), declared: ty.shape.clone(), found: shape.to_vec() });
    }
    Ok(())
}
