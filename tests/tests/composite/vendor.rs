use crate::{QUANTISED_Y, assert_refused, assert_same, real};

#[test]
fn packed_attention_ignores_padding() {
    assert_same(
        "(float[2, 3, 6] x, float[6, 24] w, float[24] w_bias) => (y)
         <int32[2] lengths = {3, 2}, bool[2, 1, 1, 3] mask = {1, 1, 1, 1, 1, 0}>",
        "y = com.microsoft.Attention <num_heads = 2> (x, w, w_bias, lengths)",
        "product = MatMul (x, w)  all = Add (product, w_bias)  q, k, v = Split <axis = 2, num_outputs = 3> (all)
         y = Attention <q_num_heads = 2, kv_num_heads = 2> (q, k, v, mask)",
    );
}

#[test]
fn cross_attention_adds_its_biases() {
    assert_same(
        "(float[2, n, 8] x, float[2, 3, 8] memory, float[24] w) => (y)",
        "y = com.microsoft.MultiHeadAttention <num_heads = 2> (x, memory, memory, w)",
        "qb, kb, vb = Split <num_outputs = 3> (w)  q = Add (x, qb)  k = Add (memory, kb)  v = Add (memory, vb)
         y = Attention <q_num_heads = 2, kv_num_heads = 2> (q, k, v)",
    );
}

#[test]
fn skip_norms_give_their_sum() {
    let signature = "(float[2, n, 8] x, float[2, n, 8] skip, float[8] w, float[8] w_bias) => (y, sum)";
    for (vendor, shift, standard) in [
        ("SkipLayerNormalization", r#""","#, "LayerNormalization"),
        ("SkipSimplifiedLayerNormalization", "", "RMSNormalization"),
    ] {
        assert_same(
            signature,
            &format!("y, mean, factor, sum = com.microsoft.{vendor} <epsilon = 0.1> (x, skip, w, {shift} w_bias)"),
            &format!("sum = Sum (x, skip, w_bias)  y = {standard} <epsilon = 0.1> (sum, w)"),
        );
    }
}

#[test]
fn embeddings_of_words_and_positions_are_added() {
    assert_same(
        "(float[7, 8] words, float[3, 8] places, float[8] gamma, float[8] beta) => (y, lengths)
         <int32[2, 3] ids = {6, 0, 2, 1, 1, 5}, int32[2, 3] mask = {1, 1, 1, 1, 0, 0}>",
        r#"y, lengths = com.microsoft.EmbedLayerNormalization (ids, "", words, places, "", gamma, beta, mask)"#,
        "rows = Gather (words, ids)  sum = Add (rows, places)  y = LayerNormalization <epsilon = 1e-12> (sum, gamma, beta)
         lengths = Constant <value = int32[2] {3, 1}> ()",
    );
}

#[test]
fn fused_products_keep_the_order_of_their_steps() {
    assert_same(
        "(float[1, 2, 4, 4] x, float[3, 2, 3, 3] w, float[3] w_bias, float[1, 3, 2, 2] z) => (y)",
        r#"y = com.microsoft.FusedConv <activation = "LeakyRelu", activation_params = [0.25]> (x, w, w_bias, z)"#,
        "convolved = Conv (x, w, w_bias)  sum = Add (convolved, z)  y = LeakyRelu <alpha = 0.25> (sum)",
    );
    assert_same(
        "(float[4, 2, 3] a, float[2, n, 4] b) => (y)",
        "y = com.microsoft.FusedMatMul <alpha = -1.0, transBatchA = 1, transA = 1, transB = 1> (a, b)",
        r#"product = Einsum <equation = "kbm,bnk->bmn"> (a, b)  y = Neg (product)"#,
    );
}

#[test]
fn four_bit_weights_have_their_low_half_first() {
    let signature = "(float[n, 32] x, uint8[3, 2, 8] w, float[3, 2] w_blocks) => (y)
         <float sixteen = {16}, float eight = {8}, int64[1] last = {3}, int64[3] blocks = {3, 2, 16},
          int64[3] each = {3, 2, 1}, int64[2] flat = {3, 32}, int64[3] chosen = {2, -3, 1}>";
    let rows = "bytes = Cast <to = 1> (w)  column = Unsqueeze (bytes, last)  low = Mod <fmod = 1> (column, sixteen)
         ratio = Div (column, sixteen)  high = Floor (ratio)  pairs = Concat <axis = 3> (low, high)
         codes = Reshape (pairs, blocks)  steps = Sub (codes, eight)  scales = Reshape (w_blocks, each)
         scaled = Mul (steps, scales)  rows = Reshape (scaled, flat)";
    assert_same(
        signature,
        "y = com.microsoft.MatMulNBits <K = 32, N = 3, block_size = 16> (x, w, w_blocks)",
        &format!("{rows} y = Gemm <transB = 1> (x, rows)"),
    );
    assert_same(
        signature,
        "table = Flatten (w)  y = com.microsoft.GatherBlockQuantized <block_size = 16> (table, chosen, w_blocks)",
        &format!("{rows} y = Gather (rows, chosen)"),
    );
}

#[test]
fn a_product_to_floats_scales_each_column() {
    assert_same(
        "(uint8[n, 20] x, float x_scale, uint8 x_zero, int8[20, 7] w, float[7] w_scale, int8[7] w_zero, float[7] b) => (y)",
        "y = com.microsoft.MatMulIntegerToFloat (x, w, x_scale, w_scale, x_zero, w_zero, b)",
        &(real("x") + &real("w") + "y = Gemm (x_real, w_real, b)"),
    );
}

#[test]
fn a_quantised_sum_broadcasts() {
    assert_same(
        "(uint8[n, 20] a, uint8[20] b) => (y) <float a_scale = {0.5}, uint8 a_zero = {9}, float b_scale = {0.25},
          uint8 b_zero = {1}, float y_scale = {2}, uint8 y_zero = {31}>",
        "y = com.microsoft.QLinearAdd (a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero)",
        &(real("a") + &real("b") + "y_real = Add (a_real, b_real)" + QUANTISED_Y),
    );
}

#[test]
fn packed_weights_must_fill_their_matrix() {
    assert_refused(
        "(float[2, 32] x, uint8[3, 1, 8] w, float[3, 2] s) => (y)",
        "y = com.microsoft.MatMulNBits <K = 32, N = 3, block_size = 16> (x, w, s)",
        "different numbers of elements",
    );
}

#[test]
fn the_second_half_gates_the_first() {
    assert_same(
        "(float[2, n, 8] x, float[8] w, float[2, n, 4] skip, float[4] w_bias) => (y)",
        "gated = com.microsoft.BiasSplitGelu (x, w)  y = com.microsoft.BiasAdd (gated, w_bias, skip)",
        "sum = Add (x, w)  value, gate = Split <axis = 2, num_outputs = 2> (sum)  opened = Gelu (gate)
         gated = Mul (value, opened)  y = Sum (gated, w_bias, skip)",
    );
}

#[test]
fn projections_may_be_interleaved_by_head() {
    assert_same(
        "(float[2, n, 2, 3, 4] x) => (y) <int64[3] flat = {0, 0, 8}>",
        "y = com.microsoft.MultiHeadAttention <num_heads = 2> (x)",
        "a, b, c = Split <axis = 3, num_outputs = 3> (x)  q = Reshape (a, flat)  k = Reshape (b, flat)
         v = Reshape (c, flat)  y = Attention <q_num_heads = 2, kv_num_heads = 2> (q, k, v)",
    );
}

#[test]
fn a_quantised_lstm_quantises_its_input_and_its_state() {
    let signature = "(float[1, n, 3] x, float[1, n, 2] h, int8[1, 3, 8] w, int8[1, 2, 8] wr, int8[1, 8] w_zero) => (y)
        <float[1, 8] scale = {0.01, 0.02, 0.01, 0.005, 0.01, 0.02, 0.003, 0.01}, float[1] r_scale = {0.01},
         int8[1] r_zero = {3}>";
    assert_same(
        signature,
        r#"every, y = com.microsoft.DynamicQuantizeLSTM <hidden_size = 2>
               (x, w, wr, "", "", h, "", "", scale, w_zero, r_scale, r_zero)"#,
        r#"xq, xs, xz = DynamicQuantizeLinear (x)  xd = DequantizeLinear (xq, xs, xz)
         hq, hs, hz = DynamicQuantizeLinear (h)  hd = DequantizeLinear (hq, hs, hz)
         wf = Cast <to = 1> (w)  wz = Cast <to = 1> (w_zero)  wc = Sub (wf, wz)  wd = Mul (wc, scale)
         rd = DequantizeLinear (wr, r_scale, r_zero)
         wt = Transpose <perm = [0, 2, 1]> (wd)  rt = Transpose <perm = [0, 2, 1]> (rd)
         every, y = LSTM <hidden_size = 2> (xd, wt, rt, "", "", hd)"#,
    );
}

#[test]
fn a_quantised_lstm_starts_all_sequences_together_and_ends_with_the_longest() {
    let signature = "(float[5, 3, 4] x, int8[1, 4, 8] w, int8[1, 2, 8] wr) => (y)
        <float[1] scale = {0.02}, int8[1] zero = {3}, int32[3] lengths = {2, 4, 1}>";
    let lstm = |direction: &str, x: &str| {
        format!(
            r#"com.microsoft.DynamicQuantizeLSTM <hidden_size = 2, direction = "{direction}">
                ({x}, w, wr, "", lengths, "", "", "", scale, zero, scale, zero)"#
        )
    };
    let forwards =
        format!("every = {}  y = ReverseSequence <batch_axis = 2> (every, lengths)", lstm("forward", "loud"));
    let louder_after_the_end = "gain = Constant <value = float[5, 1, 1] {1, 1, 1, 1, 100}> ()  loud = Mul (r, gain)";
    assert_same(
        signature,
        &format!("y = {}", lstm("reverse", "x")),
        &format!("r = ReverseSequence (x, lengths)  {louder_after_the_end}  {forwards}"),
    );
}

#[test]
fn blocks_of_levels_run_across_rows() {
    let signature = "(float[n, 3] x) => (y) <uint8[5] codes = {3, 91, 127, 240, 112}, float[3] scales = {2, 4, 8}>";
    let node = |kind| {
        format!("y = com.microsoft.MatMulBnb4 <K = 3, N = 3, block_size = 4, quant_type = {kind}> (x, codes, scales)")
    };
    let plain = |rows| format!("rows = Constant <value = float[3, 3] {{{rows}}}> ()  y = Gemm <transB = 1> (x, rows)");
    assert_same(signature, &node(0), &plain("0, 2, 1, -2, 1, -1, -1, 0, 2"));
    assert_same(signature, &node(1), &plain("-2, -0.789835, -0.369547, 0.67583, 0, 4, 4, -4, 0"));
    assert_refused(signature, &node(2), "quant_type must be 0 or 1");
}
