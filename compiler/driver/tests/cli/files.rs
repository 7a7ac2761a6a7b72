//! Files as people save them, and what is left when writing fails or is interrupted.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Output;

use itertools::Itertools;
use kiln::tensor::Tensor;

use crate::{Desk, LAYER, assert_contains, rows};

const COMPILE: &str = "compile model.onnxtxt -o liblayer.so --weights file";
const COMPILED: [&str; 3] = ["layer.h", "layer.weights", "liblayer.so"];

impl Desk {
    /// Runs kiln under `env` with some settings.
    fn kiln_under(&self, settings: &str, arguments: &str) -> Output {
        self.execute("env", &format!("{settings} {} {arguments}", env!("CARGO_BIN_EXE_kiln")))
    }

    /// The name and the contents of each file. A folder has none.
    fn contents(&self) -> Vec<(String, Option<Vec<u8>>)> {
        let paths = self.path("").read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.file_name().unwrap().display().to_string(), fs::read(path).ok())).sorted().collect()
    }

    /// Writes a linker that runs a shell's commands and then fails.
    fn mock_linker(&self, commands: &str) {
        self.write("ld.lld", format!("#!/bin/sh\n{commands}\nexit 1"));
        fs::set_permissions(self.path("ld.lld"), fs::Permissions::from_mode(0o755)).unwrap();
    }
}

#[test]
fn a_signal_leaves_the_old_files_and_no_others() {
    let desk = Desk::with(LAYER);
    COMPILED.iter().for_each(|file| desk.write(file, "old"));
    desk.set_inputs([("x", rows(&[1.0, 2.0]))]);
    for (signal, number, arguments) in [("INT", 2, COMPILE), ("TERM", 15, "run model.onnxtxt --inputs in.npz")] {
        desk.mock_linker(&format!("kill -{signal} $PPID; /bin/sleep 10"));
        let before = desk.contents();
        assert_eq!(desk.kiln_under("--default-signal PATH=. TMPDIR=.", arguments).status.signal(), Some(number));
        assert_eq!(desk.contents(), before);
    }
}

#[test]
fn an_ignored_signal_stays_ignored() {
    let desk = Desk::with(LAYER);
    desk.mock_linker("kill -HUP $PPID; /bin/sleep 0.1");
    assert_eq!(desk.kiln_under("--ignore-signal=HUP PATH=.", COMPILE).status.code(), Some(1));
}

#[test]
fn a_write_that_fails_leaves_the_old_files_and_no_others() {
    let weights = (0..2000).join(", ");
    let desk = Desk::with(&format!("m (float[2000] x) => (y) <float[2000] w = {{{weights}}}> {{ y = Add (x, w) }}"));
    COMPILED.iter().chain(&["m.txt", "m.txt.data"]).for_each(|file| desk.write(file, "old"));
    let before = desk.contents();
    for (arguments, limit, file) in [
        (COMPILE, 4000, "layer.weights"),
        ("compile model.onnxtxt -o liblayer.so", 4000, "liblayer.so"),
        ("opt model.onnxtxt -o m.txt", 100, "m.txt"),
        ("opt model.onnxtxt -o m.txt", 4000, "m.txt.data"),
    ] {
        let run = desk.kiln_under(&format!("--ignore-signal=XFSZ TMPDIR=. prlimit --fsize={limit}"), arguments);
        assert_contains(&String::from_utf8_lossy(&run.stderr), &[&format!("cannot write {file}: File too large")]);
        assert_eq!(run.status.code(), Some(1));
        assert!(desk.contents() == before, "{arguments} changed the folder");
    }
}

#[test]
fn a_linker_that_finds_the_disk_full_is_not_taken_to_have_crashed() {
    let desk = Desk::with(LAYER);
    desk.mock_linker("ulimit -c 0; kill -BUS $$");
    let run = desk.kiln_under("PATH=.", COMPILE);
    assert_contains(&String::from_utf8_lossy(&run.stderr), &["cannot write liblayer.so: no storage space"]);
}

#[test]
fn a_header_that_cannot_be_written_keeps_the_old_library() {
    let desk = Desk::with(LAYER);
    desk.write("liblayer.so", "old");
    fs::create_dir(desk.path("layer.h")).unwrap();
    desk.assert_fails(COMPILE, 1, &["cannot write layer.h"]);
    assert_eq!(desk.read("liblayer.so"), b"old");
}

#[test]
fn a_program_takes_new_weights_but_not_another_signature() {
    let desk = Desk::with(LAYER);
    let calls = "layer_context *c; float x[2] = {1, 0}, y[2]; layer_create(&c, 1); layer_run(c, 1, x, y);";
    desk.write("main.c", format!("#include \"layer.h\"\nint main(void) {{ {calls} return y[1]; }}"));
    desk.kiln("compile model.onnxtxt -o liblayer.so");
    desk.succeed("cc", "main.c ./liblayer.so -o main");
    let run_with = |edited: String| {
        desk.write("new.onnxtxt", format!("{}{edited}", crate::HEADER));
        desk.kiln("compile new.onnxtxt -o liblayer.so");
        desk.execute(desk.path("main").to_str().unwrap(), "")
    };
    assert_eq!(run_with(LAYER.replace("1, 2, 3", "1, 9, 3")).status.code(), Some(9));
    let wider = run_with(LAYER.replace("Relu (biased)", "Concat <axis = 1> (biased, biased)"));
    assert_contains(&String::from_utf8_lossy(&wider.stderr), &["undefined symbol: layer_signature_"]);
}

#[test]
fn a_git_lfs_pointer_is_named_in_place_of_any_file() {
    let desk = Desk::with(LAYER);
    for (file, arguments) in [
        ("p.onnx", "info p.onnx"),
        ("p.json", "info p.json"),
        ("p.params", "opt p.params -o p.npz"),
        ("p.txt", "info model.onnxtxt --define p.txt"),
        ("p.npz", "run model.onnxtxt --inputs p.npz"),
        ("p.npy", "run model.onnxtxt --input x=p.npy"),
        ("p.npy", "info model.onnxtxt --const x=p.npy"),
        ("p.pb", "run model.onnxtxt --input x=p.pb"),
    ] {
        desk.write(file, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n");
        desk.assert_fails(arguments, 1, &[&format!("{file} is a Git LFS pointer")]);
    }
}

#[test]
fn text_reads_alike_as_notepad_and_powershell_save_it() {
    let desk = Desk::with(&LAYER.replace("biased", "größe"));
    let saved = |text: &str| {
        let text = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
        let wide = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
        [wide(u16::to_le_bytes), wide(u16::to_be_bytes), text.into_bytes()]
    };
    for dialect in ["official", "onnx-std"] {
        desk.write("plain.txt", desk.kiln(&format!("opt model.onnxtxt --passes none --dialect {dialect}")));
        for bytes in saved(str::from_utf8(&desk.read("plain.txt")).unwrap()) {
            desk.write("windows.txt", bytes);
            assert_eq!(desk.kiln("opt windows.txt"), desk.kiln("opt plain.txt"));
        }
    }
    for bytes in saved("m (float é) => (y) {\n  y = Relu (é,, ]\n}") {
        desk.write("bad.txt", bytes);
        desk.assert_fails("info bad.txt", 1, &["line 2, column 17", "y = Relu (é,, ]"]);
    }
}

#[test]
fn a_float_is_rounded_but_must_stay_finite() {
    let desk = Desk::with("m (float[2] x) => (y) { y = Neg (x) }");
    desk.set_inputs([("x", Tensor::vector(&[0.1f64, f64::INFINITY]))]);
    assert_eq!(desk.result("model.onnxtxt --backend interp"), Tensor::vector(&[-0.1f32, f32::NEG_INFINITY]).into());
    desk.set_inputs([("x", Tensor::vector(&[0.1f64, -1e300]))]);
    desk.assert_fails("run model.onnxtxt --inputs in.npz --backend interp", 1, &["\"x\"", "-1e300 is too large"]);
}
