//! Models from outside the repository.

use std::path::PathBuf;
use std::{env, fs};

use itertools::Itertools;
use kiln::tensor::Tensor;
use kiln::tensor::npy::load_npz;
use kiln::{Bindings, Options, Values};
use kiln_tests::Setup;

/// Each folder in `KILN_MODELS` has `model.onnx`, `inputs.npz` and the `expected.npz` that they must give.
#[test]
#[ignore = "needs models, and is slow under emulation"]
fn folders_of_models_run_on_the_requested_platforms() {
    for folder in env::var("KILN_MODELS").unwrap_or_default().split_whitespace().map(PathBuf::from) {
        let [inputs, expected] = ["inputs.npz", "expected.npz"].map(|name| load_npz(folder.join(name)).unwrap());
        let model = kiln::specialise(&kiln::load(folder.join("model.onnx")).unwrap(), &inputs).unwrap();
        for setup in Setup::requested() {
            let target = setup.build(model.clone()).assert_gives(&kiln::inputs_of(&model, &inputs), &expected, 1e-4);
            println!("{} is right on {target}", folder.display());
        }
    }
}

#[test]
#[ignore = "needs the model at KILN_SILERO"]
fn silero_streams_without_allocating() {
    let bindings = Bindings {
        shapes: [("input".into(), vec![1, 576]), ("state".into(), vec![2, 1, 128])].into(),
        constants: [("sr".into(), Tensor::new(&[], &[16_000i64]))].into(),
        ..Bindings::default()
    };
    let model = bindings.apply(&kiln::load(env::var("KILN_SILERO").unwrap()).unwrap()).unwrap();
    let setup = Setup { library: "libmodel.a", compiler: "cc -Wl,--wrap=aligned_alloc", ..Setup::X86_64 };
    let consumer = setup.compile(model.clone());
    consumer.link(include_str!("vad.c"));
    // A buzz that swells and fades, after the silence that the first window starts with.
    let sample = |at: usize| (at % 110) as f32 / 110.0 * (at as f32 / 1500.0).sin();
    let audio = [vec![0.0; 64], (0..20 * 512).map(sample).collect()].concat();
    fs::write(consumer.path("audio"), &Tensor::vector(&audio[64..]).bytes()[..]).unwrap();
    let printed = consumer.execute("./run.exe").unwrap();

    let mut reference = kiln::compile(model, &Options::reference()).unwrap().session(1).unwrap();
    let mut state = Tensor::new(&[2, 1, 128], &[0f32; 256]).into();
    for (window, found) in audio.windows(576).step_by(512).zip_eq(printed.lines()) {
        let inputs = Values::from([("input".into(), Tensor::new(&[1, 576], window).into()), ("state".into(), state)]);
        let outputs = reference.run(&inputs).unwrap();
        let found = Tensor::new(&[1, 1], &[found.parse::<f32>().unwrap()]).into();
        assert!(kiln::distance(&found, &outputs["output"]) < 1e-3, "{found:?} is not {:?}", outputs["output"]);
        state = outputs["stateN"].clone();
    }
}
