//! `verify` finds faults that are put in on purpose.

use kiln::graph::formula::MapOp;
use kiln::graph::{Graph, Node, Rewriter};
use kiln::passes::{GraphPass, Pipeline, Stage};
use kiln::tensor::Tensor;
use kiln::{Cause, Options, Values};

/// Multiplies each square root by `1 + 1 / N`.
fn inflate_roots<const N: u32>(graph: &Graph) -> Graph {
    let mut rewriter = Rewriter::new(graph);
    for (id, node) in graph.nodes() {
        let node = rewriter.translate(node.clone());
        let inflated = node.formula().map(|formula| {
            formula.map_body(|body| {
                body.rewrite(|part| part.as_map(MapOp::Sqrt).map(|_| part * (1.0 + 1.0 / f64::from(N))))
            })
        });
        rewriter
            .replace(id, inflated.map_or(node.clone(), |formula| Node::compute(formula).with_origins(node.origins)));
    }
    rewriter.finish()
}

fn verdict(nodes: &str, rewrite: fn(&Graph) -> Graph) -> Option<(String, Cause)> {
    let text = format!(r#"<ir_version: 10, opset_import: ["" : 21]> m (float[2, 2] x) => (y) {{ {nodes} }}"#);
    let pass = GraphPass { name: "inflate", description: "Makes square roots wrong", rewrite };
    let options = Options { pipeline: Pipeline::standard().insert(Stage::Expanded, pass), ..Options::default() };
    let inputs = Values::from([("x".into(), Tensor::new(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0]).into())]);
    let verdict = kiln::verify(&kiln::parse(&text).unwrap(), &inputs, &options, 1, 1e-4).unwrap();
    verdict.departure.map(|departure| (departure.node.name.to_string(), departure.cause))
}

const CHAIN: &str = "a = MatMul (x, x)  b = Abs (a)  root = Sqrt (b)  c = Add (root, a)  y = MatMul (c, x)";

#[test]
fn a_right_compilation_has_no_departure() {
    assert_eq!(verdict(CHAIN, Graph::clone), None);
}

#[test]
fn a_wrong_pass_is_named_with_the_first_node_it_breaks() {
    assert_eq!(verdict(CHAIN, inflate_roots::<10>), Some(("root".into(), Cause::Pass("inflate".into()))));
}

#[test]
fn amplified_rounding_is_not_a_miscompile() {
    // The roots are off in their last digits only. The product makes them large, and the sine loses the rest.
    let nodes = "
        root = Sqrt (x)
        large = Constant <value = float[2, 2] {10000, 20000, 30000, 40000}> ()
        square = MatMul (root, root)
        phase = MatMul (square, large)
        y = Sin (phase)";
    assert_eq!(verdict(nodes, inflate_roots::<1_000_000>), Some(("y".into(), Cause::Rounding)));
}
