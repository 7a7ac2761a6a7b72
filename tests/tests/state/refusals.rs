//! What cannot be state.

use kiln::{Backend, Feedback, Options, compile};

use crate::{parse, with_state};

const MODEL: &str = "m (float[2] a, int64[2] b, float[3] c, float[n] d, seq(float[2]) e, float[k] f) => (x, y, z)
    <float[1] f = {1}> { x = Neg (a)  y = Neg (d)  z = SequenceInsert (e, a) }";

fn refusal(options: &Options) -> String {
    compile(parse(MODEL), options).err().expect("it is refused").to_string()
}

#[test]
fn each_refusal_names_its_cause() {
    for (patterns, message) in [
        (&["past*=x*"][..], r#"no input matches the state "past*"; the inputs are ["a", "b""#),
        (&["a*=x_*"], r#"there is no output "x_" to feed the input "a"; the outputs are ["x", "y""#),
        (&["a=x", "a*=x*"], r#"the input "a" is given as state more than once"#),
        (&["b=x"], r#"the output "x" is float[2], so it cannot feed the input "b", which is int64[2]"#),
        (&["c=x"], r#"the output "x" is float[2], so it cannot feed the input "c", which is float[3]"#),
        (&["d=y"], r#"the size n of the state "d" would always be 0"#),
        (&["e=z"], r#""e" is a sequence or an optional"#),
        (&["d=z"], r#""z" is a sequence or an optional"#),
        (&["f=y"], r#"the state "f" starts from its initializer, so its shape must be fixed"#),
    ] {
        let found = refusal(&with_state(patterns));
        assert!(found.contains(message), "{found}");
    }
}

#[test]
fn a_pattern_has_two_sides_that_agree() {
    for text in ["a", "a*=b", "a=b*", "a**=b**"] {
        assert!(text.parse::<Feedback>().is_err(), "{text}");
    }
}

#[test]
fn a_device_keeps_no_state() {
    let found = refusal(&Options { backend: Backend::OpenCl, ..with_state(&["a=x"]) });
    assert_eq!(found, "the `opencl` back end cannot keep state in a context");
}
