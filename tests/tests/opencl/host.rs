//! What the host does between kernels: control flow, native code, errors and profiles.

use kiln::runtime::{RuntimeError, Status};
use kiln::tensor::Tensor;
use kiln::{Error, Values};

use crate::{on_device, on_gpu, schedules};

#[test]
fn loops_carry_grow_and_stack_tensors_on_the_device() {
    let model = r#"m (float[n] x) => (grown, items) <int64 trips = {3}, bool yes = {1}> {
        grown, items = Loop <body = body (int64 i, bool going, float[?] so_far) => (bool again, float[?] next, float[n] item) {
            limit = Constant <value = int64 {9}> ()
            again = Less (i, limit)
            item = Neg (x)
            next = Concat <axis = 0> (so_far, item)
        }> (trips, yes, x)
    }"#;
    on_device(model).dim("n", 30).assert_right();
}

#[test]
fn irregular_operators_run_as_native_code_between_kernels() {
    let model = "m (float[4, 9] x) => (y, x) <int64[1] k = {3}> {
        a = Abs (x)
        best, places = TopK (a, k)
        found = NonZero (best)
        y = Neg (found)
    }";
    let check = on_device(model);
    let chosen = schedules(&check);
    assert!(chosen.contains(&"map".into()) && chosen.contains(&"(routine)".into()), "{chosen:?}");
    check.assert_right();
}

#[test]
fn doubles_run_as_native_code_where_the_device_has_none() {
    let model = "m (double[5] x, float[5] z) => (a, b) { a = Exp (x) b = Neg (z) }";
    assert_eq!(schedules(&on_device(model)), ["map", "map"]);
    assert_eq!(schedules(&on_gpu(model)), ["(map)", "map"]);
    on_gpu(model).assert_right();
}

#[test]
fn one_context_survives_a_bad_index_serves_every_size_and_times_its_kernels() {
    let program = on_device("m (float[n] x, int64[2] at) => (y) { y = Gather (x, at) }").program();
    let mut session = program.session(2).unwrap();
    let inputs = |length: usize, last: i64| {
        let x: Vec<f32> = (0..length).map(|at| at as f32).collect();
        Values::from([("x".into(), Tensor::vector(&x).into()), ("at".into(), Tensor::vector(&[1, last]).into())])
    };
    match session.run(&inputs(3, 3)) {
        Err(Error::Runtime(RuntimeError::Failed { status: Status::Index, message })) => {
            assert!(message.contains("Gather"), "{message}");
        }
        other => panic!("{other:?}"),
    }
    session.context().start_profile().unwrap();
    for length in [3, 500, 4] {
        let last = length - 1;
        assert_eq!(session.run(&inputs(length, last as i64)).unwrap()["y"], Tensor::vector(&[1.0, last as f32]).into());
    }
    let profile = session.context().finish_profile().unwrap();
    assert!(profile[0].launches == 3 && profile[0].nanoseconds > 0, "{profile:?}");
}
