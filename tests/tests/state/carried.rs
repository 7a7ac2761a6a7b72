//! State that each run writes whole.

use kiln::runtime::{RuntimeError, Status};
use kiln::tensor::Tensor;

use crate::Twins;

const RECURRENT: &str = "m (float[1, b, 4] x, int64[1] at, float[1, b, 8] h, float[1, b, 8] c,
    float[1, 32, 4] w, float[1, 32, 8] wr) => (y, hn, cn) {
    all, hn, cn = LSTM <hidden_size = 8> (x, w, wr, , , h, c)
    y = Gather (hn, at)
}";

#[test]
fn a_recurrent_state_is_carried_past_failures_and_reservations() {
    let mut twins = Twins::new(RECURRENT, &["h=hn", "c=cn"]);
    assert_eq!(twins.growing_axes(), [None; 2]);
    for batch in [2, 9, 1] {
        twins.reset(&[("b", batch)]);
        for _ in 0..3 {
            let x = twins.random(&[1, batch, 4]);
            let failing = [("x", x.clone()), ("at", Tensor::vector(&[1i64]))];
            twins.fail(failing.clone(), Status::Index, "Gather");
            for session in &mut twins.stateful {
                session.context().prepare(&failing.clone().map(|(_, it)| it.into())).unwrap().reserve(0).unwrap();
            }
            twins.step([("x", x), ("at", Tensor::vector(&[0i64]))]);
        }
    }
    assert!(matches!(twins.stateful[0].context().truncate(0), Err(RuntimeError::CannotTruncate)));
}

#[test]
fn states_may_feed_each_other_and_start_from_an_initializer() {
    let graph = "m (float[2] x, float[2] a, float[2] b) => (y, b, sum) <float[2] b = {3, 4}> {
        sum = Add (a, x)  y = Sub (a, b)
    }";
    let mut twins = Twins::new(graph, &["a=b", "b=sum"]);
    for _ in 0..2 {
        twins.reset(&[]);
        twins.state.shift_remove("b");
        for _ in 0..4 {
            let x = twins.random(&[2]);
            twins.step([("x", x)]);
        }
    }
}

#[test]
fn an_output_that_does_not_begin_with_its_input_is_carried() {
    for next in [
        "next = Concat <axis = 0> (x, past)",
        "changed = Neg (past)  next = Concat <axis = 0> (changed, x)",
        "all = Concat <axis = 0> (past, x)  next = Slice (all, window, end)",
        "all = Concat <axis = 0> (past, x)  keep = Less (all, half)  next = Compress <axis = 0> (all, keep)",
    ] {
        let graph = format!(
            "m (float[n] x, float[p] past) => (y, next) <int64[1] window = {{-5}}, int64[1] end = {{99}}, float half = {{0.5}}>
             {{ {next}  y = Neg (past) }}"
        );
        let mut twins = Twins::new(&graph, &["past=next"]);
        assert_eq!(twins.growing_axes(), [None], "{next}");
        twins.reset(&[]);
        for count in [2, 1, 30, 0, 1] {
            let x = twins.random(&[count]);
            twins.step([("x", x)]);
        }
    }
}

#[test]
fn an_output_that_turns_out_not_to_fit_fails_the_run() {
    let mut twins = Twins::new("m (float[n] x, float[3] last) => (y, x) { y = Neg (last) }", &["last=x"]);
    twins.reset(&[]);
    for _ in 0..2 {
        let [fitting, long] = [3, 4].map(|count| twins.random(&[count]));
        twins.step([("x", fitting)]);
        twins.fail([("x", long)], Status::Requirement, r#"output "x" must fit the state "last""#);
    }
}
