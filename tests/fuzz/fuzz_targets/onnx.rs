//! Binary ONNX: importing, exporting and inferring shapes, which expands each operator.

#![no_main]

mod protobuf;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(model) = kiln_formats::from_bytes(bytes.to_vec(), None) {
        kiln_formats::export(&model).expect("an imported model has an ONNX form");
        let _ = kiln_graph::expand::infer(&model);
    }
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut mutant = protobuf::mutate(&data[..size], &mut fastrand::Rng::with_seed(seed.into()));
    mutant.truncate(most);
    data[..mutant.len()].copy_from_slice(&mutant);
    mutant.len()
});
