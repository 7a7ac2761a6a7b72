use kiln::runtime::Library;
use kiln::tensor::DType;
use kiln::{distance, random_tensor};

use crate::{Desk, assert_contains};

/// Two layers. Most of the second is an offset that is taken away again, so rounding spoils what is left.
const LAYERS: &str = "m (float[24, 256] x, float[256, 96] u, float[256, 96] v) => (sturdy, y) {
    sturdy = MatMul (x, u)
    offset = Constant <value_float = 20.0> ()
    raised = Add (x, offset)
    fragile = MatMul (raised, v)
    first = Constant <value_ints = [0]> ()
    mean = ReduceMean (fragile, first)
    y = Sub (fragile, mean)
}";
const COMPILE: &str = "compile model.onnxtxt --const u=u.npy --const v=v.npy --cpu x86-64-v2";

fn desk() -> Desk {
    let desk = Desk::with(LAYERS);
    desk.set_inputs([("x", random_tensor(DType::F32, &[24, 256], 0).unwrap())]);
    for (seed, name) in [(1, "u.npy"), (2, "v.npy")] {
        let file = std::fs::File::create(desk.path(name)).unwrap();
        kiln::tensor::npy::write_npy(file, &random_tensor(DType::F32, &[256, 96], seed).unwrap()).unwrap();
    }
    desk
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_tolerance_keeps_only_the_sensitive_layer_in_float() {
    let desk = desk();
    desk.kiln(&format!("{COMPILE} -o libwhole.so"));
    let error = |arguments: &str| {
        let arguments = format!("{COMPILE} -o libm.so --precision fast --inputs in.npz {arguments}");
        let report = String::from_utf8(desk.execute(env!("CARGO_BIN_EXE_kiln"), &arguments).stderr).unwrap();
        (distance(&desk.result("libm.so"), &desk.result("libwhole.so")), report)
    };

    let (rounded, report) = error("");
    assert!(rounded > 1e-3);
    assert_eq!(report, format!("error {rounded:.1e} with none of 2 layers kept in float32\n"));

    let (tuned, report) = error("--tolerance 1e-3");
    assert_eq!(tuned, 0.0);
    assert_contains(&report, &["with 1 kept, which do 50%", "\"fragile\" (MatMul)"]);
    let library = Library::open(desk.path("libm.so")).unwrap();
    assert_eq!(library.descriptor().kernels.iter().filter(|kernel| kernel.schedule == "words").count(), 1);
}

#[test]
fn a_tolerance_needs_inputs_and_code_that_runs_here() {
    let desk = desk();
    desk.assert_fails(&format!("{COMPILE} -o libm.so --tolerance 0.1"), 2, &["--inputs"]);
    desk.assert_fails(&format!("{COMPILE} -o libm.so --inputs in.npz --tolerance nan"), 2, &["not negative"]);
    let foreign = "compile model.onnxtxt -o m.wasm --const u=u.npy --const v=v.npy --inputs in.npz --precision fast";
    desk.assert_fails(foreign, 1, &["runs on this machine"]);
}
