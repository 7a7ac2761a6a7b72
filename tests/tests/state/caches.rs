//! State that grows in place.

use kiln::runtime::{RuntimeError, Status};
use kiln::tensor::{DType, Tensor};

use crate::Twins;

/// Attention as exporters spell it. The gather can fail once the cache has been written.
const DECODER: &str = r#"m (float[b, n, 32] x, int64[1] at, float[b, 2, p, 16] "past.k", float[b, 2, p, 16] "past.v",
    float[32, 32] wk, float[32, 32] wv) => (y, "present.k", "present.v") <int64[4] heads = {0, 0, 2, 16}> {
    k = MatMul (x, wk)  v = MatMul (x, wv)
    qh = Reshape (x, heads)  kh = Reshape (k, heads)  vh = Reshape (v, heads)
    qt = Transpose <perm = [0, 2, 1, 3]> (qh)
    kt = Transpose <perm = [0, 2, 1, 3]> (kh)
    vt = Transpose <perm = [0, 2, 1, 3]> (vh)
    squashed = Tanh (kt)
    "present.k" = Concat <axis = 2> ("past.k", squashed)
    "present.v" = Concat <axis = 2> ("past.v", vt)
    keys = Transpose <perm = [0, 1, 3, 2]> ("present.k")
    scores = MatMul (qt, keys)  shares = Softmax (scores)  mixed = MatMul (shares, "present.v")
    y = Gather <axis = 1> (mixed, at)
}"#;

fn decoder(batch: usize) -> Twins {
    let mut twins = Twins::new(DECODER, &["past.*=present.*"]);
    twins.reset(&[("b", batch)]);
    twins
}

fn tokens(twins: &mut Twins, batch: usize, count: usize, head: i64) -> [(&'static str, Tensor); 2] {
    [("x", twins.random(&[batch, count, 32])), ("at", Tensor::vector(&[head]))]
}

fn decode(twins: &mut Twins, batch: usize, counts: &[usize]) {
    for (step, &count) in counts.iter().enumerate() {
        let inputs = tokens(twins, batch, count, step as i64 % 2);
        twins.step(inputs);
    }
}

#[test]
fn a_concatenation_grows_in_place() {
    let mut twins = decoder(2);
    assert_eq!(twins.growing_axes(), [Some(2); 2]);
    assert_eq!((twins.descriptor.inputs.len(), twins.descriptor.outputs.len()), (2, 1));
    decode(&mut twins, 2, &[5, 1, 1, 0, 1, 1, 20, 1, 2, 3, 1]);
}

#[test]
fn no_kernel_writes_the_old_entries() {
    let kernels = decoder(1).descriptor.kernels;
    let joins = kernels.iter().filter(|kernel| kernel.nodes.iter().any(|node| node.ends_with("(Concat)")));
    let costs: Vec<&str> = joins.flat_map(|kernel| [&*kernel.bytes.text, &*kernel.flops.text]).collect();
    assert!(costs.len() >= 4 && costs.iter().all(|cost| !cost.contains(['p', '?'])), "{costs:?}");
}

#[test]
fn the_first_run_decides_the_batch() {
    let mut twins = decoder(3);
    decode(&mut twins, 3, &[4, 1]);
    let inputs = tokens(&mut twins, 1, 1, 0);
    twins.fail(inputs, Status::Shape, r#"b is 1 in input "x", but 3 in the state"#);
    for batch in [1, 0, 5] {
        twins.reset(&[("b", batch)]);
        decode(&mut twins, batch, &[9, 1, 7]);
    }
}

#[test]
fn a_failed_run_leaves_the_cache() {
    let mut twins = decoder(1);
    // The last of these outgrows the room.
    for count in [1, 3, 1, 50] {
        let inputs = tokens(&mut twins, 1, count, 2);
        twins.fail(inputs, Status::Index, "Gather");
        decode(&mut twins, 1, &[2, 1]);
    }
}

#[test]
fn truncating_goes_back_to_an_earlier_run() {
    let mut twins = decoder(2);
    decode(&mut twins, 2, &[6]);
    let earlier = twins.state.clone();
    decode(&mut twins, 2, &[30, 1]);
    for session in &mut twins.stateful {
        let refusal = session.context().truncate(38).unwrap_err();
        assert_eq!(refusal.to_string(), "the state has the length 37, so it cannot be cut to 38");
        session.context().truncate(6).unwrap();
    }
    twins.state = earlier;
    decode(&mut twins, 2, &[1, 4]);
}

#[test]
fn reserving_keeps_the_entries() {
    let mut twins = decoder(2);
    for length in [3, 100, 0] {
        let inputs = tokens(&mut twins, 2, 1, 0).map(|(_, tensor)| tensor.into());
        for session in &mut twins.stateful {
            session.context().prepare(&inputs).unwrap().reserve(length).unwrap();
            let refusal = session.context().prepare(&inputs).unwrap().reserve(usize::MAX);
            assert!(matches!(refusal, Err(RuntimeError::Failed { status: Status::TooLarge, .. })), "{refusal:?}");
        }
        decode(&mut twins, 2, &[7, 1]);
    }
}

#[test]
fn the_cache_of_attention_grows_in_place() {
    let graph = "m (float[1, 6, n, 16] q, float[1, 2, n, 16] k, float[1, 2, n, 16] v,
        float[1, 2, p, 16] past_k, float[1, 2, p, 16] past_v) => (y, next_k, next_v) {
        y, next_k, next_v = Attention <is_causal = 1> (q, k, v, , past_k, past_v)
    }";
    let mut twins = Twins::new(graph, &["past_*=next_*"]);
    assert_eq!(twins.growing_axes(), [Some(2); 2]);
    twins.reset(&[]);
    for count in [1, 40, 1, 2, 3, 1] {
        let [q, k, v] = [6, 2, 2].map(|heads| twins.random(&[1, heads, count, 16]));
        twins.step([("q", q), ("k", k), ("v", v)]);
    }
}

/// Its lengths come from the data. Where an item is shorter than the cache, a run replaces old entries.
#[test]
fn the_cache_of_group_query_attention_grows_in_place() {
    let graph = "m (float[b, n, 64] q, float[b, n, 32] k, float[b, n, 32] v, int32[b] last, int32 total, int64[1] at,
        float[b, 2, p, 16] past_k, float[b, 2, p, 16] past_v) => (y, next_k, next_v) {
        mixed, next_k, next_v = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2>
            (q, k, v, past_k, past_v, last, total)
        y = Gather <axis = 1> (mixed, at)
    }";
    let mut twins = Twins::new(graph, &["past_*=next_*"]);
    assert_eq!(twins.growing_axes(), [Some(2); 2]);
    twins.reset(&[("b", 2)]);
    let inputs = |twins: &mut Twins, count: usize, lengths: [i32; 2], at: i64| {
        let [q, k, v] = [64, 32, 32].map(|width| twins.random(&[2, count, width]));
        let (last, total) = (Tensor::vector(&lengths.map(|it| it - 1)), Tensor::scalar(lengths[0].max(lengths[1])));
        [("q", q), ("k", k), ("v", v), ("last", last), ("total", total), ("at", Tensor::vector(&[at]))]
    };
    for (count, lengths) in
        [(4, [4, 4]), (1, [5, 5]), (1, [6, 6]), (1, [7, 3]), (2, [9, 5]), (1, [2, 6]), (9, [11, 15])]
    {
        let overwriting = inputs(&mut twins, 1, [1, 1], 7);
        twins.fail(overwriting, Status::Index, "Gather");
        let inputs = inputs(&mut twins, count, lengths, -1);
        twins.step(inputs);
    }
}

#[test]
fn any_operator_may_read_a_cache() {
    let graph = "m (float[2, n] x, bool c, float[2, p] past) => (sums, either, flat, whole, old, next)
        <int64 one = {1}, int64[1] all = {-1}> {
        next = Concat <axis = 1> (past, x)
        sums = CumSum (next, one)  flat = Reshape (next, all)  whole = Identity (next)  old = Identity (past)
        either = If (c) <then_branch = t () => (a) { a = Neg (past) }, else_branch = e () => (b) { b = Abs (next) }>
    }";
    let mut twins = Twins::new(graph, &["past=next"]);
    assert_eq!(twins.growing_axes(), [Some(1)]);
    twins.reset(&[]);
    for (count, c) in [(2, 1), (1, 0), (5, 1), (1, 0)] {
        let (x, c) = (twins.random(&[2, count]), Tensor::from_bytes(DType::Bool, vec![], vec![c]));
        twins.step([("x", x), ("c", c.unwrap())]);
    }
}

#[test]
fn caches_may_differ_in_type_axis_and_pace() {
    let graph = "m (float[n, 3] x, int8[p, 3] a, double[3, p] b, float[q, 3] c) => (ya, yb, yc, a2, b2, c2)
        <int64[1] rows = {0}> {
        bytes = Cast <to = 3> (x)  doubles = Cast <to = 11> (x)  turned = Transpose (doubles)
        a2 = Concat <axis = 0> (a, bytes)  b2 = Concat <axis = 1> (b, turned)
        total = ReduceSum (c, rows)  c2 = Concat <axis = 0> (c, total, x)
        ya = Neg (a2)  yb = Neg (b2)  yc = Neg (c2)
    }";
    let mut twins = Twins::new(graph, &["a=a2", "b=b2", "c=c2"]);
    assert_eq!(twins.growing_axes(), [Some(0), Some(1), Some(0)]);
    twins.reset(&[]);
    for count in [1, 2, 30, 1] {
        let x: Vec<f32> = (0..3 * count).map(|at| at as f32 + 0.5).collect();
        twins.step([("x", Tensor::new(&[count, 3], &x))]);
    }
}
