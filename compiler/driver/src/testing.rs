//! Testing passes and schedules against the unoptimised model in the interpreter. None of it needs LLVM.

use kiln_graph::Model;
use kiln_passes::{Pipeline, Progress};
use kiln_tensor::{Datum, repr};

pub use crate::data::cast;
use crate::data::worst_distance;
use crate::{Bindings, Options, Result, Signature, Values, compile, parse, print};

/// The [`distance`](crate::distance) that reordering float32 arithmetic may cause in a small model.
pub const TOLERANCE: f64 = 1e-4;

/// The sizes that [`snapshot`] gives to named dims, one run each.
const OPEN_SIZES: [usize; 3] = [1, 4, 7];

/// How much of each output a failure shows.
const ELEMENTS_SHOWN: usize = 8;

/// Reads a text model in which every input whose name begins with `w` stands for seeded random weights.
pub fn parse_with_weights(text: &str) -> Result<Model> {
    let model = parse(text)?;
    let mut weights = Signature::from(&model);
    weights.inputs.retain(|name, _| name.starts_with('w'));
    // Seeds from this one on are far from those of inputs.
    let tensors = weights.sample(&Bindings::default(), 1, 1 << 32)?.into_iter();
    let constants =
        tensors.filter_map(|(name, datum)| if let Datum::Tensor(it) = datum { Some((name, it)) } else { None });
    Bindings { constants: constants.collect(), ..Bindings::default() }.apply(&model)
}

/// The greatest [`distance`](crate::distance) of an output from the unoptimised interpreter's, on seeded inputs of the
/// given shapes. The model is compiled with its dims left open.
pub fn error(model: &Model, options: &Options, shapes: &Bindings, threads: usize) -> Result<f64> {
    let inputs = Signature::from(model).sample(shapes, 1, 0)?;
    let expected = interpret(model, &inputs)?;
    Ok(worst_distance(&compile(model.clone(), options)?.session(threads)?.run(&inputs)?, &expected))
}

/// The text of a model after some passes, for `insta::assert_snapshot!`. The model is read by [`parse_with_weights`].
///
/// Comments at the end of the text give the passes' [remarks](kiln_passes::Pass::explain), and say why if the model
/// cannot run in the first place.
///
/// # Panics
/// If the text is not a model, if a pass fails or leaves an invalid graph, or if the results on seeded inputs change.
#[track_caller]
pub fn snapshot(text: &str, passes: Pipeline) -> String {
    snapshot_model(&parse_with_weights(text).unwrap_or_else(|error| panic!("the text is not a model: {error}")), passes)
}

/// Like [`snapshot`] for a model that is loaded already, such as one with [custom operators](Model::define).
#[track_caller]
pub fn snapshot_model(before: &Model, passes: Pipeline) -> String {
    let mut after = before.clone();
    let mut comments = String::new();
    let observe = |Progress { pass, remarks, .. }: Progress, _: &Model| -> Result<()> {
        comments.extend(remarks.iter().map(|remark| format!("# {pass}: {remark}\n")));
        Ok(())
    };
    let outcome = passes.verified().explained().run_observed(&mut after, observe);
    outcome.unwrap_or_else(|error| panic!("the passes failed: {error}"));
    let printed = print(&after) + &comments;

    let mut refusals = Vec::new();
    for size in OPEN_SIZES {
        let inputs = Signature::from(before).sample(&Bindings::default(), size, 0);
        match inputs.and_then(|inputs| Ok((interpret(before, &inputs)?, inputs))) {
            Ok((expected, inputs)) => {
                let found = interpret(&after, &inputs).unwrap_or_else(|error| panic!("{error}, in\n{printed}"));
                let error = worst_distance(&found, &expected);
                let [expected, found] = [expected, found].map(|outputs| repr(outputs).abridged(ELEMENTS_SHOWN));
                assert!(
                    error <= TOLERANCE,
                    "the results changed by {error:.1e}\nfrom {expected}\n  to {found}\nin\n{printed}"
                );
            }
            Err(refusal) => refusals.push(refusal),
        }
    }
    match &refusals[..] {
        [first, ..] if refusals.len() == OPEN_SIZES.len() => format!("{printed}# Not run: {first}\n"),
        _ => printed,
    }
}

/// The outputs of the unoptimised model in the interpreter.
pub fn interpret(model: &Model, inputs: &Values) -> Result<Values> {
    compile(model.clone(), &Options::reference())?.session(1)?.run(inputs)
}
