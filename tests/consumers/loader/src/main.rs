use kiln_runtime::tensor::Tensor;
use kiln_runtime::Library;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let library = Library::open(std::env::args().nth(1).ok_or("usage: loader LIB")?)?;
    let outputs = library.context(1)?.run(&[Tensor::new(&[1, 2], &[1.0f32, 1.0]).into()])?;
    assert_eq!(outputs, [Tensor::new(&[1, 2], &[4.0f32, 6.0]).into()]);
    assert!(!std::fs::read_to_string("/proc/self/maps")?.contains("LLVM"));
    println!("all is well");
    Ok(())
}
