//! An ahead-of-time compiler for ONNX models.
