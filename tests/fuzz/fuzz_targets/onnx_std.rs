//! The onnx-std dialect and its extension block: reading and printing.

#![no_main]

use kiln_grammar::onnx_std;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(model) = onnx_std::parse(text, None) {
        let _ = onnx_std::print(&model);
    }
});
