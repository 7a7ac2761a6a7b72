"""Writes the node tests of the installed onnx package: generate.py FOLDER.

Each case is a folder of model.onnx, input_N.pb, output_N.pb and tolerance.json.
"""

import json
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node
from onnx.backend.test.case.test_case import TestCase


def message(
    value: Any, info: onnx.ValueInfoProto
) -> onnx.TensorProto | onnx.SequenceProto | onnx.OptionalProto | onnx.MapProto:
    """The message that holds a value of the declared type."""
    if isinstance(value, onnx.TensorProto):
        return value
    match info.type.WhichOneof("value"):
        case "sequence_type":
            return numpy_helper.from_list(value, info.name)
        case "optional_type":
            return numpy_helper.from_optional(value, info.name)
        case "map_type":
            return numpy_helper.from_dict(value, info.name)
        case _:
            return numpy_helper.from_array(np.asarray(value), info.name)


def write(case: TestCase, folder: Path) -> None:
    assert case.model is not None and case.data_sets is not None
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(case.model.SerializeToString())
    (folder / "tolerance.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))
    inputs, outputs = case.data_sets[0]
    for stem, values, infos in ("input", inputs, case.model.graph.input), ("output", outputs, case.model.graph.output):
        for position, (value, info) in enumerate(zip(values, infos, strict=False)):
            (folder / f"{stem}_{position}.pb").write_bytes(message(value, info).SerializeToString())


def main() -> None:
    # The cases overflow and divide by zero on purpose.
    with warnings.catch_warnings(action="ignore"):
        for case in node.collect_testcases():
            write(case, Path(sys.argv[1]) / case.name)


if __name__ == "__main__":
    main()
