//! Deciding whether results are right.
//!
//! A result that is not the reference's own must be explained by rounding. So the reference runs again with random
//! errors of the size that arithmetic may make, and each element may be as far off as one of those runs puts it.
//! That bound grows with cancellation, and lets a comparison or a rounding to integers go either way only where its
//! operand is within reach of the boundary. What involves no arithmetic on floats must be exact.

mod perturb;

use fastrand::Rng;
use itertools::izip;
use kiln::graph::Model;
use kiln::passes::{Pipeline, dce};
use kiln::tensor::{DType, Datum, Tensor};
use kiln::{Options, Session, Values};

pub use self::perturb::Arithmetic;
use self::perturb::Noise;

/// The most perturbed runs. One that crosses a boundary half the time is missed with a chance of 2^-48.
const SAMPLES: u64 = 48;

/// How far past the furthest sample a result may lie. Where errors scatter it evenly, as in the remainder by a small
/// number, all samples fall short by more with a chance of 2 in 100,000.
const MARGIN: f64 = 1.25;

/// How well right results agree with the reference, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Agreement {
    /// Every element is equal, or a NaN in both.
    Equal,
    /// The others are within finite bounds.
    Rounded,
    /// Some element or shape differs that rounding could change without bound, as by an overflow.
    Undetermined,
}

/// The unoptimised model in the interpreter.
pub struct Reference {
    expanded: Model,
    session: Session,
}

impl Reference {
    /// The reference for a model.
    pub fn new(model: &Model) -> kiln::Result<Reference> {
        let mut expanded = model.clone();
        Pipeline::unoptimised().run(&mut expanded)?;
        Ok(Reference { session: session(expanded.clone())?, expanded })
    }

    /// The right results.
    pub fn run(&mut self, inputs: &Values) -> kiln::Result<Values> {
        self.session.run(inputs)
    }

    /// Compares results with the `expected` ones for some inputs, and says what is wrong with them if anything is.
    pub fn judge(
        &self,
        inputs: &Values,
        expected: &Values,
        found: &Values,
        arithmetic: Arithmetic,
    ) -> Result<Agreement, String> {
        let mut doubts = Vec::new();
        for (name, expected) in expected {
            let found = found.get(name).ok_or_else(|| format!("{name} is missing"))?;
            doubts.extend(Doubt::new(name, tensor(expected), tensor(found)));
        }
        let mut agreement = if doubts.is_empty() { Agreement::Equal } else { Agreement::Rounded };
        let trusts_double = arithmetic != Arithmetic::Foreign || self.has_doubles();
        for seed in 0..SAMPLES {
            if doubts.is_empty() {
                break;
            }
            // What only other outputs need must not fail the run.
            let mut graph = self.expanded.graph.clone();
            graph.outputs.retain(|port| doubts.iter().any(|doubt| *doubt.name == *port.info.name));
            graph.facts.clear();
            let graph = Noise { random: Rng::with_seed(seed), arithmetic, trusts_double }.graph(&dce(&graph));
            let mut session = session(Model { graph, ..self.expanded.clone() }).expect("errors keep a model valid");
            // A run that fails, say for an index that rounding has moved, explains nothing.
            let Ok(sample) = session.run(inputs) else { continue };
            doubts.retain_mut(|doubt| {
                agreement = agreement.max(doubt.explain(tensor(&sample[doubt.name])));
                !doubt.distances.is_empty()
            });
        }
        doubts.first().map_or(Ok(agreement), |doubt| Err(doubt.describe()))
    }

    fn has_doubles(&self) -> bool {
        let graph = &self.expanded.graph;
        let mut ends = graph.inputs().chain(graph.outputs.iter().map(|port| port.value));
        ends.any(|value| graph[value].ty.as_tensor().is_some_and(|ty| ty.dtype == DType::F64))
    }
}

fn session(expanded: Model) -> kiln::Result<Session> {
    kiln::compile(expanded, &Options { pipeline: Pipeline::default(), ..Options::reference() })?.session(1)
}

fn tensor(datum: &Datum) -> &Tensor {
    datum.as_tensor().expect("recipes give tensors")
}

/// An output that differs from the reference's.
struct Doubt<'a> {
    name: &'a str,
    expected: &'a Tensor,
    found: &'a Tensor,
    /// The elements that are not yet explained, and how far off they are. One infinity stands for another shape.
    distances: Vec<(usize, f64)>,
}

impl<'a> Doubt<'a> {
    fn new(name: &'a str, expected: &'a Tensor, found: &'a Tensor) -> Option<Doubt<'a>> {
        if found == expected {
            return None;
        }
        let distances = distances(found, expected).unwrap_or(vec![f64::INFINITY]).into_iter().enumerate();
        let distances = Vec::from_iter(distances.filter(|&(_, distance)| distance > 0.0));
        (!distances.is_empty()).then_some(Doubt { name, expected, found, distances })
    }

    /// Strikes off the elements that a perturbed run has about as far from the reference.
    fn explain(&mut self, sample: &Tensor) -> Agreement {
        let Some(bounds) = distances(sample, self.expected) else {
            self.distances.clear();
            return Agreement::Undetermined;
        };
        if self.found.ty() != self.expected.ty() {
            return Agreement::Rounded;
        }
        let explained = self.distances.extract_if(.., |&mut (at, distance)| distance <= MARGIN * bounds[at]);
        let agreement = |(at, _)| if f64::is_finite(bounds[at]) { Agreement::Rounded } else { Agreement::Undetermined };
        explained.map(agreement).max().unwrap_or(Agreement::Rounded)
    }

    fn describe(&self) -> String {
        let Doubt { name, expected, found, distances } = self;
        if found.ty() != expected.ty() {
            return format!("{name} is {}, not {}", found.ty(), expected.ty());
        }
        let (at, _) = distances[0];
        let [found, wanted] = [found, expected].map(|tensor| match tensor.to_i64s() {
            Some(integers) => integers[at].to_string(),
            None => format!("{:?}", numbers(tensor)[at]),
        });
        format!("{} elements of {} {name} are wrong; at {at} is {found}, not {wanted}", distances.len(), expected.ty())
    }
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    kiln::numbers(tensor).expect("recipes give real numbers")
}

/// The distance between each pair of elements, if the types and shapes are the same.
fn distances(a: &Tensor, b: &Tensor) -> Option<Vec<f64>> {
    let between_floats = |(a, b): (f64, f64)| match (a - b).abs() {
        _ if a == b || a.is_nan() && b.is_nan() => 0.0,
        distance if distance.is_nan() => f64::INFINITY,
        distance => distance,
    };
    (a.ty() == b.ty()).then(|| match (a.to_i64s(), b.to_i64s()) {
        (Some(a), Some(b)) => izip!(a, b).map(|(a, b)| a.abs_diff(b) as f64).collect(),
        _ => izip!(numbers(a), numbers(b)).map(between_floats).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Judges one `float` as the result `y` of some nodes on a vector `x`.
    fn judge(nodes: &str, x: &[f32], y: f32) -> Result<Agreement, String> {
        let text = format!(r#"<ir_version: 10, opset_import: ["": 21]> m (float[n] x) => (y) {{ {nodes} }}"#);
        let mut reference = Reference::new(&kiln::parse(&text).unwrap()).unwrap();
        let [inputs, found] =
            [("x", x), ("y", &[y])].map(|(name, it)| Values::from([(name.into(), Tensor::vector(it).into())]));
        let expected = reference.run(&inputs).unwrap();
        reference.judge(&inputs, &expected, &found, Arithmetic::Own)
    }

    #[test]
    fn moving_and_choosing_must_be_exact() {
        assert_eq!(judge("y = ReduceMax (x)", &[1.0, 3.0], 3.0), Ok(Agreement::Equal));
        assert!(judge("y = ReduceMax (x)", &[1.0, 3.0], 3f32.next_up()).is_err());
    }

    #[test]
    fn the_bound_of_a_sum_grows_with_cancellation() {
        assert_eq!(judge("y = ReduceSum (x)", &[1e4, 1.0, -1e4], 1.001), Ok(Agreement::Rounded));
        assert!(judge("y = ReduceSum (x)", &[0.25, 0.5, 0.25], 1.000_01).is_err());
    }

    #[test]
    fn a_step_goes_either_way_only_at_its_edge() {
        let nodes = "sum = ReduceSum (x)  y = Floor (sum)";
        assert_eq!(judge(nodes, &[0.7, 0.3], 0.0), Ok(Agreement::Rounded));
        assert!(judge(nodes, &[0.7, 0.3], 3.0).is_err());
        assert!(judge(nodes, &[0.7, 0.31], 0.0).is_err());
    }

    #[test]
    fn only_an_overflow_excuses_an_infinity() {
        assert_eq!(judge("y = ReduceSum (x)", &[3e38, -3e38, 3e38, -3e38], 1.0), Ok(Agreement::Undetermined));
        assert!(judge("y = ReduceSum (x)", &[1.0, f32::INFINITY], f32::NAN).is_err());
        assert!(judge("y = ReduceSum (x)", &[1.0, 2.0], f32::INFINITY).is_err());
    }
}
