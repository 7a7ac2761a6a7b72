use kiln::{Bindings, Options};

fn main() {
    kiln::build::compile("models/layer.onnxtxt");
    kiln::build::compile("models/2 Kinds.onnxtxt");
    let options = Options { name: "type".into(), ..Options::default() };
    kiln::build::compile_with("models/awkward.onnxtxt", &Bindings::default(), options);
    let options = Options { name: "history".into(), state: vec!["past=present".parse().unwrap()], ..Options::default() };
    kiln::build::compile_with("models/history.onnxtxt", &Bindings::default(), options);
}
