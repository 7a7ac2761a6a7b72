use crate::{assert_refused, assert_same};

/// Four heads of queries and two of keys and values, with 4 features each.
const GROUPED: &str = "(float[2, 4, n, 4] q, float[2, 2, n, 4] k, float[2, 2, n, 4] v) => (y)";

/// Nodes that define `y` as attention of heads like those of [`GROUPED`], where `change` makes `changed` of `scores`.
fn spelled(change: &str) -> String {
    format!(
        "shared = Constant <value_ints = [0, 0, 1, 1]> ()  half = Constant <value_float = 0.5> ()
         keys = Gather <axis = 1> (k, shared)  values = Gather <axis = 1> (v, shared)
         products = Einsum <equation = \"bhqd,bhkd->bhqk\"> (q, keys)  scores = Mul (products, half)
         {change}  weights = Softmax (changed)  y = MatMul (weights, values)"
    )
}

/// Nodes for [`spelled`] that hide the keys from `ahead` places after each query on.
fn hide_from(ahead: i64) -> String {
    format!(
        "ahead = Constant <value_int = {ahead}> ()  shape = Shape (scores)
         low = ConstantOfShape <value = float[1] {{-1e30}}> (shape)  late = Trilu (low, ahead)
         changed = Add (scores, late)"
    )
}

#[test]
fn adjacent_heads_share_keys_under_a_causal_mask() {
    assert_same(GROUPED, "y = Attention <is_causal = 1> (q, k, v)", &spelled(&hide_from(1)));
    assert_same(GROUPED, "y = Attention <right_window_size = 2> (q, k, v)", &spelled(&hide_from(3)));
}

#[test]
fn a_cache_moves_the_causal_mask() {
    let signature = "(float[2, 4, n, 4] q, float[2, 2, n, 4] nk, float[2, 2, n, 4] nv, float[2, 2, 3, 4] pk,
                      float[2, 2, 3, 4] pv) => (y, k, v)
                     <int64[3] flat = {0, 0, -1}, int64[4] split = {0, 0, 4, 4}, int32[2] last = {7, 7}, int32 total = {8}>";
    let plain = format!("k = Concat <axis = 2> (pk, nk)  v = Concat <axis = 2> (pv, nv) {}", spelled(&hide_from(4)));
    assert_same(signature, r#"y, k, v = Attention <is_causal = 1> (q, nk, nv, "", pk, pv)"#, &plain);

    let join = |x| format!("{x}_t = Transpose <perm = [0, 2, 1, 3]> ({x})  {x}_flat = Reshape ({x}_t, flat) ");
    let vendor = "joined, k, v = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2>
                      (q_flat, nk_flat, nv_flat, pk, pv, last, total)
                  heads = Reshape (joined, split)  y = Transpose <perm = [0, 2, 1, 3]> (heads)";
    assert_same(signature, &(["q", "nk", "nv"].map(join).concat() + vendor), &plain);
}

#[test]
fn a_query_that_sees_nothing_gives_zeros() {
    assert_same(
        "(float[2, 4, 2, 4] q, float[2, 2, 3, 4] k, float[2, 2, 3, 4] v) => (seen)
         <bool[2, 3] mask = {1, 1, 1, 0, 0, 0}, float[2, 1] sees = {1, 0}>",
        "seen = Attention (q, k, v, mask)",
        &(spelled("changed = Identity (scores)") + " seen = Mul (y, sees)"),
    );
}

#[test]
fn a_subgraph_changes_the_scores() {
    let body = "y = ai.onnx.preview.FlexAttention <score_mod = g (s) => (t) { t = Tanh (s) }> (q, k, v)";
    assert_same(GROUPED, body, &spelled("changed = Tanh (scores)"));
}

#[test]
fn rotation_turns_halves_or_neighbours() {
    for (interleaved, pairs, partners, signs) in
        [(0, "0, 1, 0, 1", "2, 3, 0, 1", "-1, -1, 1, 1"), (1, "0, 0, 1, 1", "1, 0, 3, 2", "-1, 1, -1, 1")]
    {
        assert_same(
            &format!(
                "(float[1, 3, n, 4] x, float[1, n, 2] cos, float[1, n, 2] sin) => (y)
                 <int64[4] pairs = {{{pairs}}}, int64[4] partners = {{{partners}}}, float[4] signs = {{{signs}}}>"
            ),
            &format!("y = RotaryEmbedding <interleaved = {interleaved}> (x, cos, sin)"),
            "c = Gather <axis = 2> (cos, pairs)  s = Gather <axis = 2> (sin, pairs)  p = Gather <axis = 3> (x, partners)
             kept = Mul (x, c)  signed = Mul (p, signs)  crossed = Mul (signed, s)  y = Add (kept, crossed)",
        );
    }
}

#[test]
fn the_linear_rule_is_causal_attention_without_a_softmax() {
    assert_same(
        "(float[2, n, 4] q, float[2, n, 4] k, float[2, n, 11] v) => (y)",
        r#"y, state = LinearAttention <q_num_heads = 1, kv_num_heads = 1, scale = 1.0, update_rule = "linear"> (q, k, v)"#,
        r#"scores = Einsum <equation = "bqd,bkd->bqk"> (q, k)  seen = Trilu <upper = 0> (scores)  y = MatMul (seen, v)"#,
    );
}

#[test]
fn a_causal_convolution_continues_its_history() {
    assert_same(
        "(float[2, 3, n] x, float[3, 1, 3] w, float[3] bias, float[2, 3, 4] past) => (y, state)
         <int64[4] last = {-4, -3, -2, -1}>",
        "y, state = CausalConvWithState <dilation = 2> (x, w, bias, past)",
        "all = Concat <axis = 2> (past, x)  y = Conv <group = 3, dilations = [2]> (all, w, bias)
         state = Gather <axis = 2> (all, last)",
    );
}

#[test]
fn heads_must_form_groups() {
    let signature = "(float[1, 3, 2, 4] q, float[1, 2, 2, 4] k) => (y)";
    assert_refused(signature, "y = Attention (q, k, k)", "the heads of the keys do not divide those of the queries");
}
