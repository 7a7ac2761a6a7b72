//! What a campaign and its workers tell each other.
//!
//! A message is a series of frames, each after its length in 8 bytes. The first is JSON that says which binary ONNX
//! models follow. Values travel as the initializers of a model.

use std::io::{self, Read, Write};

use kiln::graph::{Graph, Model};
use kiln::{Values, formats};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Result;

/// A model to run.
pub struct Trial {
    /// The model.
    pub model: Model,
    /// The data of each run.
    pub inputs: Vec<Values>,
}

/// What came of a trial.
#[derive(Serialize, Deserialize)]
pub struct Outcome<T = Values> {
    /// The schedule of each kernel.
    pub schedules: Vec<String>,
    /// The runs, of which there are none if the worker does not support the model.
    pub runs: Vec<Run<T>>,
}

/// What came of one run.
#[derive(Serialize, Deserialize)]
pub struct Run<T = Values> {
    /// The position of its data in the trial.
    pub inputs: usize,
    /// How it was run.
    pub setting: String,
    /// Its results, or its error.
    pub outputs: Result<T, String>,
}

impl Outcome {
    /// That of a trial which got no further than some stage.
    pub fn failed(stage: &str, error: impl ToString) -> Outcome {
        let run = Run { inputs: 0, setting: stage.into(), outputs: Err(error.to_string()) };
        Outcome { schedules: Vec::new(), runs: vec![run] }
    }
}

impl<T> Outcome<T> {
    fn map<U>(&self, mut convert: impl FnMut(&T) -> Result<U>) -> Result<Outcome<U>> {
        let convert = |Run { inputs, setting, outputs }: &Run<T>| {
            let outputs = match outputs {
                Ok(outputs) => Ok(convert(outputs)?),
                Err(error) => Err(error.clone()),
            };
            Ok(Run { inputs: *inputs, setting: setting.clone(), outputs })
        };
        Ok(Outcome { schedules: self.schedules.clone(), runs: self.runs.iter().map(convert).collect::<Result<_>>()? })
    }
}

/// Sends how many sets of inputs each trial has, and then each model followed by those.
pub fn write_batch(out: &mut impl Write, trials: &[&Trial]) -> Result<()> {
    write_json(out, &Vec::from_iter(trials.iter().map(|trial| trial.inputs.len())))?;
    for trial in trials {
        write_frame(out, &formats::to_bytes(&trial.model)?)?;
        trial.inputs.iter().try_for_each(|inputs| write_values(out, inputs))?;
    }
    Ok(out.flush()?)
}

/// Receives what [`write_batch`] sent.
pub fn read_batch(input: &mut impl Read) -> Result<Vec<Trial>> {
    let counts: Vec<usize> = read_json(input)?;
    let trial = |count| {
        Ok(Trial { model: read_model(input)?, inputs: (0..count).map(|_| read_values(input)).collect::<Result<_>>()? })
    };
    counts.into_iter().map(trial).collect()
}

/// Sends an outcome without its values, and then those.
pub fn write_outcome(out: &mut impl Write, outcome: &Outcome) -> Result<()> {
    write_json(out, &outcome.map(|_| Ok(()))?)?;
    outcome.map(|outputs| write_values(out, outputs)).map(drop)
}

/// Receives what [`write_outcome`] sent.
pub fn read_outcome(input: &mut impl Read) -> Result<Outcome> {
    read_json::<Outcome<()>>(input)?.map(|()| read_values(input))
}

fn write_values(out: &mut impl Write, values: &Values) -> Result<()> {
    let mut graph = Graph::default();
    for (name, datum) in values {
        graph.add_constant(&**name, datum.as_tensor().ok_or("only tensors can be sent")?.clone());
    }
    Ok(write_frame(out, &formats::to_bytes(&Model { graph, ..Model::default() })?)?)
}

fn read_values(input: &mut impl Read) -> Result<Values> {
    let graph = read_model(input)?.graph;
    let values = graph.nodes().flat_map(|(id, _)| graph.results(id));
    Ok(values
        .filter_map(|value| Some((graph[value].name.to_string(), graph.constant(value)?.clone().into())))
        .collect())
}

fn read_model(input: &mut impl Read) -> Result<Model> {
    Ok(formats::from_bytes(read_frame(input)?, None)?)
}

fn write_json(out: &mut impl Write, value: &impl Serialize) -> Result<()> {
    Ok(write_frame(out, &serde_json::to_vec(value)?)?)
}

fn read_json<T: DeserializeOwned>(input: &mut impl Read) -> Result<T> {
    Ok(serde_json::from_slice(&read_frame(input)?)?)
}

fn write_frame(out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    out.write_all(&(bytes.len() as u64).to_le_bytes())?;
    out.write_all(bytes)
}

fn read_frame(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 8];
    input.read_exact(&mut length)?;
    let mut bytes = vec![0; u64::from_le_bytes(length) as usize];
    input.read_exact(&mut bytes)?;
    Ok(bytes)
}
