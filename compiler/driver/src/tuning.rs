//! Choosing which layers stay in `float`, so that a reduced precision meets a tolerance on the user's data.
//!
//! Compiling the model for each choice would take minutes. So it is compiled once with both forms of every layer, and an
//! input that selects between them.

use std::collections::HashSet;

use indexmap::IndexMap;
use itertools::Itertools;
use kiln_graph::formula::Contraction;
use kiln_graph::{Array, Formula, Graph, Model, Node, Op, Origin, Rewriter, Value, ValueInfo};
use kiln_schedule::Precisions;
use kiln_tensor::{DType, Tensor, TensorType, Var};

use crate::data::worst_distance;
use crate::program::{optimise, schedule};
use crate::{Error, Options, Program, Result, Session, Values};

/// The name of the input that says which layers are unrounded, and of the source node of those forms.
const SWITCHES: &str = "kiln.unrounded";

/// What [`compile_within`] measured and chose. An error is the greatest [`distance`](crate::distance) of an output from
/// that at [`Precision::F32`](crate::Precision::F32).
#[derive(Clone, Debug)]
pub struct Tuning {
    /// The error with every layer rounded.
    pub initial_error: f64,
    /// The error of the program.
    pub error: f64,
    /// The number of layers.
    pub layers: usize,
    /// The layers that stay in `float`, the most sensitive first.
    pub unrounded: Vec<Layer>,
}

/// The kernels with products that are made from some source nodes.
#[derive(Clone, Debug)]
pub struct Layer {
    /// Those nodes.
    pub nodes: Vec<Origin>,
    /// The error if it alone is rounded.
    pub error: f64,
    /// Its share of all layers' multiplications, with open dims at 64.
    pub share: f64,
}

/// Compiles with the precision of `options`, but for the layers that must stay in `float` if the outputs for these inputs
/// are to be within `tolerance`.
pub fn compile_within(model: Model, options: &Options, inputs: &Values, tolerance: f64) -> Result<(Program, Tuning)> {
    let model = optimise(model, options)?;
    let (work, general) = (multiplications(&model), options.precision);
    let compile =
        |model: &Model, options, unrounded| schedule(options, Precisions { general, unrounded }, || Ok(model.clone()));
    // The inputs include any state, so that every trial starts alike.
    let stateless = Options { state: Vec::new(), ..options.clone() };
    let start = |model: &Model, unrounded| {
        compile(model, &stateless, unrounded)?.session(0).map_err(|cause| Error::Unmeasurable(cause.into()))
    };
    let nodes = |layers: &[Layer]| layers.iter().map(|layer| layer.nodes.clone()).collect();

    let expected = start(&model, work.keys().cloned().collect())?.run(inputs)?;
    let error = |layers: &[Layer]| -> Result<f64> {
        Ok(worst_distance(&start(&model, nodes(layers))?.run(inputs)?, &expected))
    };
    let initial_error = error(&[])?;
    let mut tuning = Tuning { initial_error, error: initial_error, layers: work.len(), unrounded: Vec::new() };
    if initial_error > tolerance {
        let switched =
            Model { graph: with_switches(&model.graph, &work, Op::Input { default: None }), ..model.clone() };
        let session = start(&switched, HashSet::from([vec![marker()]]))?;
        tuning.unrounded = Trials { session, inputs: inputs.clone(), expected: &expected }.choose(&work, tolerance)?;
        tuning.error = error(&tuning.unrounded)?;
    }
    Ok((compile(&model, options, nodes(&tuning.unrounded))?, tuning))
}

/// The multiplications of each layer.
type Work = IndexMap<Vec<Origin>, f64>;

fn multiplications(model: &Model) -> Work {
    let mut work = Work::new();
    for (_, node) in model.graphs().flat_map(Graph::nodes) {
        let Op::Kernel(kernel) = &node.op else { continue };
        for (stage, product) in kernel.stages().iter().filter_map(|stage| Some((stage, Contraction::of(stage)?))) {
            let count = stage.shape().count().estimate() as f64 * Var::count(&product.depth).estimate() as f64;
            *work.entry(node.origins.clone()).or_default() += count.max(1.0);
        }
    }
    work
}

/// Runs of a model [`with_switches`].
struct Trials<'a> {
    session: Session,
    inputs: Values,
    expected: &'a Values,
}

impl Trials<'_> {
    /// Takes the layers that add the most error for their work until the tolerance is met, and then lets go of any that
    /// have become needless.
    fn choose(&mut self, work: &Work, tolerance: f64) -> Result<Vec<Layer>> {
        let (count, total) = (work.len(), work.values().sum::<f64>());
        let others = |layer: usize| (0..count).filter(|&other| other != layer).collect_vec();
        let errors: Vec<f64> = (0..count).map(|layer| self.error(count, &others(layer))).try_collect()?;
        // Independent errors add in their squares.
        let gain = |layer: usize| errors[layer].powi(2) / work[layer];
        let mut chosen = (0..count).sorted_by(|&a, &b| gain(b).total_cmp(&gain(a))).collect_vec();
        let (mut too_few, mut enough) = (0, count);
        while enough - too_few > 1 {
            let middle = too_few.midpoint(enough);
            if self.error(count, &chosen[..middle])? > tolerance {
                too_few = middle;
            } else {
                enough = middle;
            }
        }
        chosen.truncate(enough);
        for place in (0..enough).rev() {
            let layer = chosen.remove(place);
            if self.error(count, &chosen)? > tolerance {
                chosen.insert(place, layer);
            }
        }
        let nodes = work.keys().collect_vec();
        let layer = |at: usize| Layer { nodes: nodes[at].clone(), error: errors[at], share: work[at] / total };
        Ok(chosen.into_iter().map(layer).sorted_by(|a, b| b.error.total_cmp(&a.error)).collect())
    }

    fn error(&mut self, count: usize, unrounded: &[usize]) -> Result<f64> {
        let mut switches = vec![0u8; count];
        unrounded.iter().for_each(|&layer| switches[layer] = 1);
        self.inputs.insert(SWITCHES.into(), Tensor::vector(&switches).into());
        Ok(worst_distance(&self.session.run(&self.inputs)?, self.expected))
    }
}

fn marker() -> Origin {
    Origin { name: SWITCHES.into(), op_type: SWITCHES.into(), line: None }
}

/// The graph with a value from `source` that says, for each layer, whether a copy of it stands in.
fn with_switches(graph: &Graph, work: &Work, source: Op) -> Graph {
    let (mut rewriter, ty) = (Rewriter::new(graph), TensorType::new(DType::U8, [work.len().into()]));
    let switches = rewriter.new.add(Node::new(source, []), [ValueInfo::new(SWITCHES, ty.clone())])[0];
    for (id, node) in graph.nodes() {
        let mut node = rewriter.translate(node.clone());
        if !node.op.subgraphs().is_empty() {
            let capture = Op::Capture(node.captures.len());
            node.op.subgraphs_mut().into_iter().for_each(|inner| *inner = with_switches(inner, work, capture.clone()));
            node.captures.push(switches);
        }
        let (Op::Kernel(kernel), Some(layer)) = (&node.op, work.get_index_of(&node.origins)) else {
            rewriter.replace(id, node);
            continue;
        };
        let result = kernel.result().ty();
        let add = |node: Node| -> Value { rewriter.new.add(node, [ValueInfo::new("", result.clone())])[0] };
        let forms = [node.clone().with_origins([marker()]), node].map(add);
        let [copy, original] = forms.map(|value| Array::new(value.index(), result.clone()));
        let is_on = Array::new(switches.index(), ty.clone()).at(&[layer.into()]).differs(0);
        let chosen = rewriter.compute(id, Formula::new(&result.shape, |at| is_on.select(copy.at(at), original.at(at))));
        rewriter.forward(id, [chosen]);
    }
    rewriter.finish()
}
