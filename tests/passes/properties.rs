//! What holds of the passes on any graph.

use kiln::passes::Registry;
use kiln::testing::{parse_with_weights, snapshot};
use kiln_tests::models::{HEADER, chain};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

/// Operators on square matrices, with their numbers of operands. None amplifies rounding by much.
const OPERATORS: [(&str, usize); 8] =
    [("Add", 2), ("Mul", 2), ("Max", 2), ("MatMul", 2), ("Transpose", 1), ("Abs", 1), ("Sigmoid", 1), ("Softmax", 1)];

/// Models with few enough choices that constant, repeated and dead nodes are common.
fn models() -> impl Strategy<Value = String> {
    let node = (prop::sample::select(&OPERATORS[..]), any::<[Index; 2]>());
    prop::collection::vec(node, 2..12).prop_map(|nodes| {
        let mut values = vec!["x".to_owned(), "w".to_owned()];
        let mut body = String::new();
        for ((operator, arity), picks) in nodes {
            let operands: Vec<&str> = picks[..arity].iter().map(|pick| pick.get(&values).as_str()).collect();
            let result = format!("t{}", values.len());
            body += &format!("{result} = {operator} ({})\n", operands.join(", "));
            values.push(result);
        }
        let outputs = values[values.len() - 2..].join(", ");
        format!("{HEADER}m (float[3, 3] x, float[3, 3] w) => ({outputs}) {{\n{body}}}")
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn cleaning_up_keeps_the_results_and_leaves_nothing_to_clean(text in models()) {
        let after = |passes| snapshot(&text, Registry::default().pipeline(passes).unwrap());
        prop_assert_eq!(after("fold,cse,dce"), after("fold,cse,dce,fold,cse,dce"));
    }

    #[test]
    fn the_standard_pipeline_keeps_the_results(text in models()) {
        let after = snapshot(&text, Registry::default().pipeline("standard").unwrap());
        prop_assert!(!after.contains("# Not run"), "{after}");
    }
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    let mut model = parse_with_weights(&chain(20_000)).unwrap();
    let length = model.graph.len();
    Registry::default().pipeline("fold,cse,dce").unwrap().run(&mut model).unwrap();
    assert_eq!(model.graph.len(), length);
    assert!(kiln::passes::Dot::default().draw(&model.graph).lines().count() > 2 * length);
}
