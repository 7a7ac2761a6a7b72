//! Models that keep their state in the context, against the same models with the caller feeding it back.

mod caches;
mod carried;
mod refusals;

use kiln::graph::Model;
use kiln::runtime::{Descriptor, Extent, RuntimeError, Status};
use kiln::tensor::{DType, Tensor};
use kiln::testing::{TOLERANCE, parse_with_weights};
use kiln::{Backend, Error, Options, Session, Values, compile, distance, random_tensor};

fn parse(graph: &str) -> Model {
    parse_with_weights(&format!(r#"<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]> {graph}"#)).unwrap()
}

fn with_state(patterns: &[&str]) -> Options {
    Options { state: patterns.iter().map(|pattern| pattern.parse().unwrap()).collect(), ..Options::default() }
}

/// One model, with and without state.
struct Twins {
    stateless: Session,
    /// What the caller of that one holds.
    state: Values,
    /// Native code, and scheduled loops in the interpreter, which checks every access.
    stateful: [Session; 2],
    descriptor: Descriptor,
    seed: u64,
}

impl Twins {
    fn new(graph: &str, patterns: &[&str]) -> Twins {
        let (model, native) = (parse(graph), with_state(patterns));
        let (triple, cpu) = (Some("x86_64-unknown-linux-gnu".into()), Some("x86-64-v3".into()));
        let checked = Options { backend: Backend::Interp, triple, cpu, ..native.clone() };
        let programs = [native, checked].map(|options| compile(model.clone(), &options).unwrap());
        Twins {
            stateless: compile(model, &Options::reference()).unwrap().session(1).unwrap(),
            state: Values::new(),
            stateful: programs.each_ref().map(|program| program.session(2).unwrap()),
            descriptor: programs[0].descriptor().clone(),
            seed: 0,
        }
    }

    /// Resets the state, which the next run should then find to be zeros of these named sizes, and 0 for the others.
    fn reset(&mut self, sizes: &[(&str, usize)]) {
        let size = |extent: &Extent| match extent {
            Extent::Fixed(size) => *size,
            Extent::Symbolic(name) => sizes.iter().find(|size| size.0 == name).map_or(0, |size| size.1),
        };
        for state in &self.descriptor.state {
            let shape: Vec<usize> = state.shape.iter().map(size).collect();
            let zeros = vec![0; shape.iter().product::<usize>() * state.dtype.size()];
            self.state.insert(state.input.clone(), Tensor::from_bytes(state.dtype, shape, zeros).unwrap().into());
        }
        self.stateful.iter_mut().for_each(|session| session.context().reset().unwrap());
    }

    fn random(&mut self, shape: &[usize]) -> Tensor {
        self.seed += 1;
        random_tensor(DType::F32, shape, self.seed).unwrap()
    }

    /// Asserts that a run gives the same outputs either way.
    #[track_caller]
    fn step<const N: usize>(&mut self, inputs: [(&str, Tensor); N]) {
        let inputs = values(inputs);
        let mut expected = self.stateless.run(&inputs.clone().into_iter().chain(self.state.clone()).collect()).unwrap();
        for state in &self.descriptor.state {
            self.state.insert(state.input.clone(), expected[&state.output].clone());
        }
        expected.retain(|name, _| self.descriptor.state.iter().all(|state| state.output != *name));
        for session in &mut self.stateful {
            let found = session.run(&inputs).unwrap();
            assert!(found.keys().eq(expected.keys()));
            for (name, expected) in &expected {
                assert!(distance(&found[name], expected) <= TOLERANCE, "{name} is {:?}, not {expected:?}", found[name]);
            }
        }
    }

    /// Asserts that a run with state fails in this way.
    #[track_caller]
    fn fail<const N: usize>(&mut self, inputs: [(&str, Tensor); N], expected: Status, text: &str) {
        let inputs = values(inputs);
        for session in &mut self.stateful {
            match session.run(&inputs) {
                Err(Error::Runtime(RuntimeError::Failed { status, message })) => {
                    assert!(status == expected && message.contains(text), "{status:?}: {message}");
                }
                other => panic!("expected an error code, not {other:?}"),
            }
        }
    }

    fn growing_axes(&self) -> Vec<Option<usize>> {
        self.descriptor.state.iter().map(|state| state.growing_axis).collect()
    }
}

fn values<const N: usize>(tensors: [(&str, Tensor); N]) -> Values {
    tensors.into_iter().map(|(name, tensor)| (name.into(), tensor.into())).collect()
}
