#![deny(warnings)]

include!(concat!(env!("OUT_DIR"), "/layer.rs"));
include!(concat!(env!("OUT_DIR"), "/model_2_kinds.rs"));
include!(concat!(env!("OUT_DIR"), "/type.rs"));
include!(concat!(env!("OUT_DIR"), "/history.rs"));

type Result = std::result::Result<(), Box<dyn std::error::Error>>;

fn main() -> Result {
    run_on_another_thread()?;
    classify()?;
    pass_awkward_values()?;
    keep_state()?;
    assert!(!std::fs::read_to_string("/proc/self/maps")?.contains("LLVM"));
    println!("all is well");
    Ok(())
}

fn run_on_another_thread() -> Result {
    use layer::{ErrorKind, Inputs, Model, Tensor};

    let mut model = Model::new(2)?;
    let error = model.run(Inputs { x: Tensor::new([1, 3], &[0.0; 3])? }).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Shape);
    assert!(error.to_string().contains("axis 1 has size 3, not 2"), "{error}");
    assert!(Tensor::new([2, 2], &[0.0; 3]).is_err());
    assert!(model.run(Inputs { x: Tensor::new([0, 2], &[])? })?.y.data().is_empty());

    let x = Tensor::new([2, 2], &[1.0, 1.0, 1.0, -1.0])?;
    let y = std::thread::spawn(move || model.run(Inputs { x }).map(|outputs| outputs.y.data().to_vec()));
    assert_eq!(y.join().unwrap()?, [4.0, 6.0, 0.0, 0.0]);
    Ok(())
}

fn classify() -> Result {
    use model_2_kinds::{Inputs, Model, Tensor, LABEL_CLASSES};

    let mut model = Model::new(1)?;
    let outputs = model.run(Inputs { x: Tensor::new([2, 2], &[1.0, 1.0, 1.0, -1.0])? })?;
    let labels: Vec<_> = outputs.label.data().iter().map(|&class| LABEL_CLASSES[class as usize]).collect();
    assert_eq!(labels, ["\"dog\" @RUN@", "cat"]);
    Ok(())
}

fn keep_state() -> Result {
    use history::{ErrorKind, Inputs, Model, Tensor};

    let (mut model, inputs) = (Model::new(1)?, Inputs { x: Tensor::new([2], &[1.0, 2.0])? });
    assert_eq!(model.run(inputs)?.sum.data(), [3.0]);
    assert_eq!(model.truncate(3).unwrap_err().kind, ErrorKind::Shape);
    model.truncate(1)?;
    assert_eq!(model.run(inputs)?.sum.data(), [4.0]);
    model.reset();
    assert_eq!(model.run(inputs)?.sum.data(), [3.0]);
    Ok(())
}

fn pass_awkward_values() -> Result {
    use r#type::{Inputs, Model, Tensor};

    let mut shapes = [-1; 32];
    (shapes[0], shapes[16]) = (1, 2);
    let inputs = Inputs {
        value_self: Tensor::new([3], &[0, 5, 6])?,
        offset_0: None,
        items: Tensor::new([3], &[1.0, 2.0, 3.0])?,
        items_shapes: Tensor::new([2, 16], &shapes)?,
        value: Tensor::new([], &[0.0])?,
        value_present: Tensor::new([], &[true])?,
    };
    let mut model = Model::new(1)?;
    let outputs = model.run(inputs)?;
    assert_eq!(outputs.r#fn.data(), [10, 15, 16]);
    assert_eq!(outputs.fn__2, Tensor::new([1, 2], &[1, 2])?);
    assert_eq!((outputs.value_1.data(), outputs.has.data()), (&[2][..], &[true][..]));
    assert_eq!(model.run(Inputs { offset_0: Some(Tensor::new([], &[1])?), ..inputs })?.r#fn.data(), [1, 6, 7]);
    Ok(())
}
