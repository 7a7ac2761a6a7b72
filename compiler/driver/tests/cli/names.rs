//! Names from a model stay text, and stay distinct, in all that kiln generates.

use itertools::Itertools;
use kiln::tensor::Tensor;
use kiln::tensor::npy::load_npz;

use crate::{Desk, LAYER, assert_contains};

/// Some mean something in C, JavaScript, DOT or a terminal, and some clean up to one identifier.
const NAMES: [&str; 18] = [
    "a b",
    "a.b",
    "A_B",
    "名前",
    "名字",
    "%s%n",
    "*/ #error /*",
    "x\\",
    "\n#error\n",
    "??/",
    "\"; throw 1; \"",
    "`${1}`",
    "__proto__",
    "errno",
    "../up",
    "{a|<b>}&",
    "\u{1b}[31m",
    "@NAME@",
];

/// Each name is an input, its dim and a node, which adds the name's position. Its output has `!` after the name.
fn desk() -> Desk {
    let quoted = NAMES.map(|name| name.replace('\\', "\\\\").replace('"', "\\\""));
    let ports = |suffix| quoted.iter().map(|name| format!(r#"float["{name}"] "{name}{suffix}""#)).join(", ");
    let node = |(at, name)| {
        format!(r#"c{at} = Constant <value_float = {at}.0> () ["{name}"] "{name}!" = Add ("{name}", c{at})"#)
    };
    let nodes = quoted.iter().enumerate().map(node).join("\n");
    let desk = Desk::with(&format!("m ({}) => ({}) {{ {nodes} }}", ports(""), ports("!")));
    desk.set_inputs(NAMES.map(|name| (name, Tensor::vector(&[0f32]))));
    desk
}

#[test]
fn in_a_header_and_a_library() {
    let desk = desk();
    desk.kiln("compile model.onnxtxt -o libm.so");
    desk.succeed("cc", "-x c -std=c99 -Wall -Wextra -Werror -pedantic -include errno.h -fsyntax-only m.h");
    desk.set_inputs(
        NAMES.map(|name| (name, if name == "%s%n" { Tensor::scalar(0f32) } else { Tensor::vector(&[0f32]) })),
    );
    desk.assert_fails("run libm.so --inputs in.npz", 1, &["input \"%s%n\""]);
}

#[test]
fn in_results_from_each_back_end() {
    let desk = desk();
    for backend in ["llvm", "opencl"] {
        desk.kiln(&format!("run model.onnxtxt --backend {backend} --inputs in.npz -o out.npz"));
        let outputs = load_npz(desk.path("out.npz")).unwrap();
        for (position, name) in NAMES.iter().enumerate() {
            assert_eq!(outputs[&format!("{name}!")], Tensor::vector(&[position as f32]).into());
        }
    }
}

#[test]
fn in_javascript() {
    let desk = desk();
    desk.kiln("compile model.onnxtxt -o m.wasm");
    desk.write(
        "main.mjs",
        "const model = await (await import('./m.mjs')).load();
         const inputs = model.descriptor.inputs.map(({ name }) => [name, { data: new Float32Array(1), shape: [1] }]);
         console.log(Object.values(model.run(Object.fromEntries(inputs))).map(({ data }) => data[0]).join());",
    );
    assert_eq!(desk.succeed("node", "main.mjs").trim_end(), (0..NAMES.len()).join(","));
}

#[test]
fn in_a_drawing_and_on_a_terminal() {
    let desk = desk();
    desk.kiln("dot model.onnxtxt -o m.svg");
    assert_contains(str::from_utf8(&desk.read("m.svg")).unwrap(), &["{a|&lt;b&gt;}&amp;", "\\u{1b}[31m"]);
    assert!(!desk.kiln("info model.onnxtxt").contains('\u{1b}'));
}

#[test]
fn a_file_name_is_no_linker_option_and_no_name_of_the_c_library() {
    let desk = Desk::with(LAYER);
    for (library, name) in [("-r.so", "r"), ("@args.a", "args"), ("libtimer.so", "model_timer")] {
        desk.kiln(&format!("compile model.onnxtxt --output={library}"));
        assert_contains(&desk.succeed("nm", &format!("./{library}")), &[&format!(" T {name}_create\n")]);
    }
}
