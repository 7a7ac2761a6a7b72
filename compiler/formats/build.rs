//! Generates the protobuf messages, and their descriptors for readers of protobuf's text format.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use protox::prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=onnx.proto");
    let descriptors = protox::compile(["onnx.proto"], ["."])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("onnx.descriptors"), descriptors.encode_to_vec())?;
    let mut config = prost_build::Config::new();
    // Raw data as `Bytes` is a slice of the mapped file, not a copy.
    config.bytes([".onnx.TensorProto.raw_data"]);
    // These fields would be most of the size of every attribute.
    for field in ["t", "g", "sparse_tensor"] {
        config.boxed(format!(".onnx.AttributeProto.{field}"));
    }
    Ok(config.compile_fds(descriptors)?)
}
