//! A TVM graph's JSON, a NUL, and its params in TVM's format or as `.npz`: reading both, and importing them.

#![no_main]

use kiln_tvm::{Graph, import, params};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(2, |&byte| byte == 0);
    let graph = Graph::parse(parts.next().unwrap_or_default());
    let params = parts.next().and_then(|bytes| params::from_bytes(bytes.to_vec()).ok()).unwrap_or_default();
    if let Ok(model) = graph.and_then(|graph| import(&graph, &params)) {
        kiln_graph::verify(&model.graph).expect("an imported graph is well formed");
    }
});
