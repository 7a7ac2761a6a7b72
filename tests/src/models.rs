//! Text models of any size. Their weights are inputs, for [`kiln::testing::parse_with_weights`] to fill in.

/// What goes before a graph of opset 21.
pub const HEADER: &str = r#"<ir_version: 10, opset_import: ["" : 21]> "#;

/// A chain of `nodes` elementwise operators, each of which also reads the input or a constant.
pub fn chain(nodes: usize) -> String {
    let node = |at: usize| {
        let (operator, other) = [("Add", ", x"), ("Mul", ", w"), ("Relu", ""), ("Sub", ", x")][at % 4];
        format!("t{} = {operator} (t{at}{other})\n", at + 1)
    };
    let body: String = (0..nodes).map(node).collect();
    format!("{HEADER}chain (float[n, 64] x, float[64] w) => (t{nodes}) {{\nt0 = Neg (x)\n{body}}}")
}

/// Residual blocks of two 3x3 convolutions, on a square image.
pub fn residual_network(blocks: usize, channels: usize, side: usize) -> String {
    let filter = format!("float[{channels}, {channels}, 3, 3]");
    let weights: String = (0..blocks).map(|at| format!(", {filter} wa{at}, {filter} wb{at}")).collect();
    let block = |at: usize| {
        format!(
            "a{at} = Conv <pads = [1, 1, 1, 1]> (x{at}, wa{at})
             r{at} = Relu (a{at})
             b{at} = Conv <pads = [1, 1, 1, 1]> (r{at}, wb{at})
             s{at} = Add (b{at}, x{at})
             x{} = Relu (s{at})\n",
            at + 1
        )
    };
    let body: String = (0..blocks).map(block).collect();
    format!("{HEADER}residual (float[1, {channels}, {side}, {side}] x0{weights}) => (x{blocks}) {{\n{body}}}")
}

/// Transformer layers with one head, on a sequence of `n` tokens.
pub fn transformer(layers: usize, width: usize) -> String {
    let square = format!("float[{width}, {width}]");
    let layer_weights = |at| format!(", {square} wq{at}, {square} wk{at}, {square} wv{at}, {square} wf{at}");
    let weights: String = (0..layers).map(layer_weights).collect();
    let layer = |at: usize| {
        format!(
            "q{at} = MatMul (x{at}, wq{at})
             k{at} = MatMul (x{at}, wk{at})
             v{at} = MatMul (x{at}, wv{at})
             t{at} = Transpose (k{at})
             s{at} = MatMul (q{at}, t{at})
             p{at} = Softmax (s{at})
             o{at} = MatMul (p{at}, v{at})
             f{at} = MatMul (o{at}, wf{at})
             g{at} = Gelu (f{at})
             r{at} = Add (g{at}, x{at})
             x{} = LayerNormalization (r{at}, w_norm)\n",
            at + 1
        )
    };
    let body: String = (0..layers).map(layer).collect();
    format!("{HEADER}transformer (float[n, {width}] x0, float[{width}] w_norm{weights}) => (x{layers}) {{\n{body}}}")
}
