//! How much of ONNX kiln takes: the node tests of the onnx package, and the list of operators in the docs.
//!
//! `make bless` brings `refusals.txt` and `docs/operators.md` up to date.

mod case;
mod nodes;
mod operators;
mod text;

use std::path::{Path, PathBuf};
use std::{env, fs};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Asserts that a generated file holds `text`, after writing it if `KILN_BLESS` is set.
fn assert_up_to_date(path: &str, text: &str) {
    let file = in_repository(path);
    if env::var_os("KILN_BLESS").is_some() {
        fs::write(&file, text).unwrap();
    }
    assert!(fs::read_to_string(file).unwrap() == text, "{path} is out of date; run `make bless`");
}
