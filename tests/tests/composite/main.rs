//! Quantised, attention and vendor operators, compiled, against the same mathematics spelled in plain float operators.

mod attention;
mod quantised;
mod vendor;

use kiln::graph::Model;
use kiln::testing::{TOLERANCE, interpret, parse_with_weights};
use kiln::{Bindings, Options, Signature, distance};

/// The size of every named dim.
const OPEN_SIZE: usize = 5;

fn model(signature: &str, body: &str) -> Model {
    let header = r#"<ir_version: 10, opset_import: ["" : 29, "com.microsoft" : 1, "ai.onnx.preview" : 1]>"#;
    parse_with_weights(&format!("{header} m {signature} {{ {body} }}")).unwrap()
}

/// Asserts that `body`, compiled, gives what the interpreter makes of `plain`.
#[track_caller]
fn assert_same(signature: &str, body: &str, plain: &str) {
    let (tested, plain) = (model(signature, body), model(signature, plain));
    let inputs = Signature::from(&tested).sample(&Bindings::default(), OPEN_SIZE, 0).unwrap();
    let found = kiln::compile(tested, &Options::default()).unwrap().session(1).unwrap().run(&inputs).unwrap();
    for (name, expected) in interpret(&plain, &inputs).unwrap() {
        let error = distance(&found[&name], &expected);
        assert!(error <= TOLERANCE, "{name} is off by {error:.1e} in {signature} {body}");
    }
}

#[track_caller]
fn assert_refused(signature: &str, body: &str, reason: &str) {
    let error = kiln::compile(model(signature, body), &Options::reference()).err().expect("it is refused").to_string();
    assert!(error.contains(reason), "{error}");
}

/// Nodes that define `{name}_real` as `({name} - {name}_zero) * {name}_scale`.
fn real(name: &str) -> String {
    format!(
        "{name}_float = Cast <to = 1> ({name})  {name}_origin = Cast <to = 1> ({name}_zero)
         {name}_steps = Sub ({name}_float, {name}_origin)  {name}_real = Mul ({name}_steps, {name}_scale) "
    )
}

/// Nodes that define `y` as the `uint8` codes of `y_real` for `y_scale` and `y_zero`.
const QUANTISED_Y: &str = "
    y_ratio = Div (y_real, y_scale)  y_steps = Round (y_ratio)  y_origin = Cast <to = 1> (y_zero)
    y_float = Add (y_steps, y_origin)  least = Constant <value_float = 0.0> ()  most = Constant <value_float = 255.0> ()
    y_clipped = Clip (y_float, least, most)  y = Cast <to = 2> (y_clipped)";
