//! `kiln compile`

use crate::{Desk, LAYER, SUM, assert_contains, rows};

const PROGRAM: &str = r#"
#include <stdio.h>
#include "layer.h"

int main(void) {
    const float x[3][2] = {{1, 0}, {0, 1}, {2, 2}};
    float y[3][2];
    layer_context *context;
    if (layer_create(&context, 2) != KILN_OK || layer_run(context, 3, *x, *y) != KILN_OK) return 1;
    for (int row = 0; row < 3; row++) printf("%g %g;", y[row][0], y[row][1]);
    layer_destroy(context);
    return 0;
}
"#;

#[test]
fn a_c_program_builds_against_each_kind_of_library() {
    for library in ["liblayer.so", "liblayer.a", "layer.o"] {
        let desk = Desk::with(LAYER);
        desk.write("main.c", PROGRAM);
        desk.kiln(&format!("compile model.onnxtxt -o {library}"));
        desk.succeed("cc", &format!("-std=c99 -Wall -Wextra -Werror main.c ./{library} -o main"));
        assert_eq!(desk.succeed(desk.path("main").to_str().unwrap(), ""), "0 2;0 4;3 12;", "with {library}");
    }
}

#[test]
fn a_library_needs_only_the_c_library() {
    let desk = Desk::with(LAYER);
    desk.kiln("compile model.onnxtxt -o liblayer.so");
    let needed = desk.succeed("ldd", "./liblayer.so");
    assert_contains(&needed, &["libc.so"]);
    for line in needed.lines() {
        assert!(["linux-vdso", "libc.so", "ld-linux"].iter().any(|part| line.contains(part)), "it needs {line}");
    }
}

#[test]
fn the_same_model_gives_the_same_bytes() {
    let [first, second] = [(); 2].map(|()| {
        let desk = Desk::with(LAYER);
        desk.kiln("compile model.onnxtxt -o liblayer.so");
        (desk.read("liblayer.so"), desk.read("layer.h"))
    });
    assert!(first == second);
}

#[test]
fn a_failed_compile_leaves_the_outputs_untouched() {
    let desk = Desk::with(LAYER);
    desk.write("bad.onnxtxt", "not a model");
    desk.write("liblayer.so", "old library");
    desk.write("layer.h", "old header");
    desk.assert_fails("compile bad.onnxtxt -o liblayer.so", 1, &["bad.onnxtxt"]);
    desk.assert_fails("compile model.onnxtxt -o liblayer.so --cpu abacus", 1, &["abacus"]);
    // This one fails last of all, for want of a linker.
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_kiln"));
    command
        .args(["compile", "model.onnxtxt", "-o", "liblayer.so"])
        .current_dir(desk.path(""))
        .env("PATH", desk.path(""));
    assert_eq!(command.output().unwrap().status.code(), Some(1));

    assert_eq!([desk.read("liblayer.so"), desk.read("layer.h")], [&b"old library"[..], b"old header"]);
    assert_eq!(desk.path("").read_dir().unwrap().count(), 4, "something was left behind");
}

#[test]
fn shapes_and_dims_are_fixed_on_request() {
    let desk = Desk::with(LAYER);
    for option in ["--shape x=5x2", "--dim n=5"] {
        desk.kiln(&format!("compile model.onnxtxt -o liblayer.so {option}"));
        assert_contains(&desk.kiln("info liblayer.so"), &["x: float[5, 2]", "y: float[5, 2]"]);
    }
}

#[test]
fn an_input_that_decides_an_axis_must_be_a_constant() {
    let desk = Desk::with(SUM);
    desk.assert_fails("compile model.onnxtxt -o libsum.so", 1, &["ReduceSum", "--const axis=VALUE"]);
    desk.kiln("compile model.onnxtxt -o libsum.so --const axis=-1");
    desk.set_inputs([("x", rows(&[1.0, 2.0, 3.0, 4.0]))]);
    assert_eq!(desk.result("libsum.so"), kiln::tensor::Tensor::vector(&[3.0f32, 7.0]).into());
}

#[test]
fn each_stage_can_be_shown() {
    let desk = Desk::with(LAYER);
    let emit = |options: &str| desk.kiln(&format!("compile model.onnxtxt --emit {options}"));
    assert_contains(&emit("ir"), &["kiln.Kernel"]);
    assert_contains(&emit("loops --backend interp"), &["model_run_tensors"]);
    assert_contains(&emit("llvm"), &["define", "@model_run_tensors"]);
    assert_contains(&emit("asm --target x86_64-linux-gnu --cpu x86-64-v3"), &["vfmadd"]);
    assert_contains(&emit("asm --target aarch64-linux-gnu"), &["fmla"]);
}
