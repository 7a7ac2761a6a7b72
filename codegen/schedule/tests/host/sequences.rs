//! Sequences and optionals.

use super::*;

fn sequence(items: &[&[f32]]) -> Datum {
    Datum::Sequence(items.iter().map(|item| vector(item)).collect())
}

#[test]
fn items_are_read_inserted_and_erased_at_run_time_positions() {
    let mut context = context(
        "g (seq(float[?]) s, int64 at) => (float[?] item, seq(float[?]) longer, seq(float[?]) shorter, int64 length) {
            item = SequenceAt(s, at)
            negated = Neg(item)
            longer = SequenceInsert(s, negated, at)
            shorter = SequenceErase(s, at)
            length = SequenceLength(longer)
        }",
    );
    let s = sequence(&[&[1.0], &[], &[2.0, 3.0], &[4.0]]);
    let longer = sequence(&[&[1.0], &[], &[-2.0, -3.0], &[2.0, 3.0], &[4.0]]);
    let expected = [vector(&[2.0, 3.0]), longer, sequence(&[&[1.0], &[], &[4.0]]), integer(5)];
    for at in [2, -2] {
        assert_eq!(context.run(&[s.clone(), integer(at)]).unwrap(), expected);
    }
    for at in [4, -5] {
        assert_eq!(failure(&mut context, &[s.clone(), integer(at)]).0, Status::Requirement);
    }
    let matrices = Datum::Sequence(vec![floats(&[1, 1], &[1.0])]);
    assert!(failure(&mut context, &[matrices, integer(0)]).1.contains("wrong rank"));
}

#[test]
fn a_sequence_is_split_mapped_and_joined() {
    let mut context = context(
        "g (float[n] x, int64 step) => (seq(float[?]) shares, float[?] joined) {
            parts = SplitToSequence(x, step)
            shares = SequenceMap(parts) <body = each (float[?] part) => (share) {
                total = ReduceSum(part) share = Div(part, total)
            }>
            joined = ConcatFromSequence<axis = 0>(shares)
        }",
    );
    let outputs = context.run(&[vector(&[1.0, 3.0, 2.0, 2.0, 9.0]), integer(2)]).unwrap();
    assert_eq!(outputs, [sequence(&[&[0.25, 0.75], &[0.5, 0.5], &[1.0]]), vector(&[0.25, 0.75, 0.5, 0.5, 1.0])]);
}

#[test]
fn items_appended_in_a_loop_keep_their_static_sizes() {
    let program = compile(
        "g (int64 n, float[2] x) => (float[2, ?] y) {
            empty = SequenceEmpty()
            last, all = Loop(n, , x, empty) <body = step (int64 i, bool go, v, s) => (go, doubled, longer) {
                doubled = Add(v, v) longer = SequenceInsert(s, doubled)
            }>
            y = ConcatFromSequence<axis = 1, new_axis = 1>(all)
        }",
    );
    assert_eq!(program.descriptor.outputs[0].shape[0].to_string(), "2");
    let outputs = program.interpret().unwrap().run(&[integer(3), vector(&[1.0, 5.0])]).unwrap();
    assert_eq!(outputs, [floats(&[2, 3], &[2.0, 4.0, 8.0, 10.0, 20.0, 40.0])]);
}

#[test]
fn an_optional_may_hold_nothing() {
    let mut context = context(
        "g (optional(float[n]) x) => (optional(float[?]) y) {
            has = OptionalHasElement(x)
            y = If(has) <
                then_branch = a () => (some) { v = OptionalGetElement(x) w = Neg(v) some = Optional(w) },
                else_branch = b () => (none) { none = Identity(x) }
            >
        }",
    );
    assert_eq!(context.run(&[vector(&[2.0])]).unwrap(), [Datum::Optional(Some(vector(&[-2.0]).into()))]);
    assert_eq!(context.run(&[Datum::Optional(None)]).unwrap(), [Datum::Optional(None)]);
}

#[test]
fn taking_from_an_empty_optional_fails() {
    let mut context = context("g (optional(float[2]) x) => (float[2] y) { y = OptionalGetElement(x) }");
    assert!(failure(&mut context, &[]).1.contains("holds nothing"));
}

#[test]
fn a_sequence_that_only_grows_is_not_copied_in_each_iteration() {
    let text = |end: &str| {
        format!(
            "g (int64 n, seq(float[?]) start, float[?] x) => (seq(float[?]) all) {{
                all, last = Loop(n, , start, x) <body = step (int64 i, bool go, s, v) => (go, longest, next) {{
                    next = Concat<axis = 0>(v, x) longer = SequenceInsert(s, next) {end}
                }}>
            }}"
        )
    };
    let carried_tensors = |text: &str| {
        let graph = core_graph(text);
        graph.nodes().find(|(_, node)| matches!(node.op, kiln_graph::Op::Loop(_))).unwrap().1.operands.len()
    };
    let appending = text("longest = SequenceInsert(longer, x)");
    let reading = text("end = SequenceLength(longer) longest = SequenceInsert(longer, x, end)");
    assert_eq!([&appending, &reading].map(|text| carried_tensors(text)), [1, 3]);
    for mut context in [context(&appending), context(&reading)] {
        let mut run = |trips| context.run(&[integer(trips), sequence(&[&[9.0]]), vector(&[1.0])]).unwrap();
        assert_eq!(run(2), [sequence(&[&[9.0], &[1.0; 2], &[1.0], &[1.0; 3], &[1.0]])]);
        assert_eq!(run(0), [sequence(&[&[9.0]])]);
    }
}
