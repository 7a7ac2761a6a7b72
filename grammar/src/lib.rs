//! Text parsers and printers of the kiln compiler.
