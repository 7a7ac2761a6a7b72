//! Binary ONNX for the kiln compiler.
