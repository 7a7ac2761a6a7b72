//! WebAssembly and its loader.

use std::fs;

use kiln_tests::{Consumer, Setup};

use crate::{MIXED, parse};

const PICK: &str = r#"m (float[n] "__proto__", int64[k] "*/ at", float[1] scale, int64[1] size) => (y, zeros)
    <float[1] scale = {2}, int64[1] size = {1}> {
    picked = Gather ("__proto__", "*/ at") y = Mul (picked, scale) zeros = ConstantOfShape (size)
}"#;

/// What a user of the types writes. The compiler complains if a marked line is accepted.
const TYPED: &str = r#"import { load } from "./model.mjs";
const model = await load();
const inputs = { ["__proto__"]: { data: Float32Array.of(1), shape: [1] }, "*/ at": { data: BigInt64Array.of(0n), shape: [1] } };
export const y: Float32Array = model.run({ ...inputs, scale: { data: Float32Array.of(1) } }).y.data;
// @ts-expect-error
model.run({ ...inputs, "*/ at": { data: Int32Array.of(0), shape: [1] } });
// @ts-expect-error
model.run(inputs).z;
"#;

fn with_script(setup: Setup) -> Consumer {
    let consumer = setup.compile(parse(PICK));
    fs::write(consumer.path("test.mjs"), include_str!("loader.mjs")).unwrap();
    consumer
}

#[test]
fn a_model_runs_in_node() {
    let consumer = Setup::WASM.build(MIXED.model.clone());
    MIXED.assert_right(&consumer);
    let code = consumer.execute("llvm-objdump-22 --disassemble model.wasm").unwrap();
    assert!(code.contains("f32x4.mul") && code.contains("i32x4.dot_i16x8_s"));
}

#[test]
fn the_loader_checks_its_arguments() {
    assert_eq!(with_script(Setup::WASM).execute("node test.mjs").unwrap(), "the loader works\n");
}

#[test]
#[ignore = "needs Chromium"]
fn a_model_runs_in_a_browser() {
    let browse = concat!("node ", env!("CARGO_MANIFEST_DIR"), "/compare/browse.mjs . test.mjs");
    for cpu in ["simd128", "relaxed-simd"] {
        assert_eq!(with_script(Setup { cpu, ..Setup::WASM }).execute(browse).unwrap(), "the loader works\n");
    }
}

#[test]
#[ignore = "needs TypeScript"]
fn the_types_describe_the_model() {
    let consumer = Setup::WASM.compile(parse(PICK));
    fs::write(consumer.path("typed.mts"), TYPED).unwrap();
    consumer.execute("tsc --strict --noEmit --module nodenext --target es2022 typed.mts").unwrap();
}
