//! The official syntax at every level: reading, verifying and printing.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = kiln_grammar::decode(bytes) else { return };
    if let Ok(model) = kiln_grammar::parse(&text, None)
        && kiln_graph::verify(&model.graph).is_ok()
    {
        kiln_grammar::print(&model);
    }
});
