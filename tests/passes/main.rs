//! Runs each `PASS/CASE.onnxtxt` through the passes that its `# passes: a,b` line names, checks that the results are
//! unchanged, and compares the text with `PASS/CASE.snap`. The cases under `dot/` are compared as DOT.
//!
//! `INSTA_UPDATE=always` rewrites the snapshots, and `INSTA_GLOB_FILTER='**/fold/*'` picks cases.

mod custom;
mod patterns;
mod properties;

use std::fs;
use std::path::Path;

use kiln::passes::{Dot, Pipeline, Registry};
use kiln::testing::{parse_with_weights, snapshot};

#[test]
fn passes_give_their_snapshots() {
    insta::glob!("*/*.onnxtxt", |path| {
        let text = fs::read_to_string(path).unwrap();
        let folder = path.parent().unwrap();
        let result = if folder.ends_with("dot") { picture(&text) } else { snapshot(&text, pipeline(&text)) };
        assert_snapshot_beside(path, &result);
    });
}

fn pipeline(text: &str) -> Pipeline {
    let names = text.lines().find_map(|line| line.strip_prefix("# passes:")).expect("a case names its passes");
    Registry::default().pipeline(names).unwrap()
}

fn picture(text: &str) -> String {
    let mut model = parse_with_weights(text).unwrap();
    pipeline(text).run(&mut model).unwrap();
    Dot::default().draw(&model.graph)
}

fn assert_snapshot_beside(case: &Path, result: &str) {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(case.parent().unwrap());
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.remove_snapshot_suffix();
    settings.bind(|| insta::assert_snapshot!(case.file_stem().unwrap().to_str().unwrap(), result));
}
