//! Running one node test and judging its outputs, by ONNX's own rule.

use std::fs;
use std::path::Path;

use kiln::formats::load_datum;
use kiln::graph::Type;
use kiln::graph::expand::{ExpandError, expand};
use kiln::tensor::{DType, Datum, Tensor};
use kiln::{Backend, Options, Signature, Values, numbers};
use serde::Deserialize;

pub enum Verdict {
    Passed,
    Refused(kiln::Error),
    /// The types and shapes are right, but not all elements.
    Inexact,
    Wrong(String),
}

#[derive(Clone, Copy, Deserialize)]
struct Tolerance {
    rtol: f64,
    atol: f64,
}

pub fn judge(folder: &Path, backend: Backend) -> Verdict {
    let tolerance = serde_json::from_slice(&fs::read(folder.join("tolerance.json")).unwrap()).unwrap();
    let (found, expected) = match run(folder, backend) {
        Ok(outputs) => outputs,
        Err(error) if error.is_internal() => return Verdict::Wrong(error.to_string()),
        Err(error) => return Verdict::Refused(error),
    };
    let all = |alike: &dyn Fn(&Tensor, &Tensor) -> bool| {
        expected.iter().all(|(name, expected)| agree(&found[name], expected, alike))
    };
    if !all(&|found, expected| found.ty() == expected.ty()) {
        Verdict::Wrong(format!("expected {expected:?}, found {found:?}"))
    } else if all(&|found, expected| close(found, expected, tolerance)) {
        Verdict::Passed
    } else {
        Verdict::Inexact
    }
}

/// The outputs, and the expected ones. The interpreter gets the model specialised to its inputs, and LLVM gets it
/// as it is wherever that is possible.
fn run(folder: &Path, backend: Backend) -> kiln::Result<(Values, Values)> {
    let mut model = kiln::load(folder.join("model.onnx"))?;
    let signature = Signature::from(&model);
    let inputs = read(folder, "input", signature.inputs)?;
    if backend == Backend::Interp || matches!(expand(&model), Err(ExpandError::NeedsConstant { .. })) {
        model = kiln::specialise(&model, &inputs)?;
    }
    let inputs = kiln::inputs_of(&model, &inputs);
    let found = kiln::compile(model, &Options { backend, ..Options::default() })?.session(1)?.run(&inputs)?;
    Ok((found, read(folder, "output", signature.outputs)?))
}

fn read(folder: &Path, stem: &str, ports: impl IntoIterator<Item = (String, Type)>) -> kiln::Result<Values> {
    let files = (0..).map(|position| folder.join(format!("{stem}_{position}.pb"))).take_while(|file| file.exists());
    ports.into_iter().zip(files).map(|((name, ty), file)| Ok((name, load_datum(file, &ty)?))).collect()
}

fn agree(found: &Datum, expected: &Datum, alike: &dyn Fn(&Tensor, &Tensor) -> bool) -> bool {
    match (found, expected) {
        (Datum::Tensor(found), Datum::Tensor(expected)) => alike(found, expected),
        (Datum::Optional(Some(found)), Datum::Optional(Some(expected))) => agree(found, expected, alike),
        (Datum::Sequence(found), Datum::Sequence(expected)) if found.len() == expected.len() => {
            found.iter().zip(expected).all(|(found, expected)| agree(found, expected, alike))
        }
        _ => found == expected,
    }
}

fn close(found: &Tensor, expected: &Tensor, Tolerance { rtol, atol }: Tolerance) -> bool {
    if !expected.dtype().is_float() {
        return found == expected;
    }
    let rtol = if expected.dtype() == DType::BF16 { rtol.max(1.0 / 64.0) } else { rtol };
    numbers(found).unwrap().into_iter().zip(numbers(expected).unwrap()).all(|(found, expected)| {
        let near = expected.is_finite() && (found - expected).abs() <= atol + rtol * expected.abs();
        near || found == expected || (found.is_nan() && expected.is_nan())
    })
}
