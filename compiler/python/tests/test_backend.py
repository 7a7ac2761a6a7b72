"""The adapter to `onnx.backend`."""

import numpy as np
import onnx
import pytest
from conftest import LAYER, PRODUCT, X, Y, parse

import kiln.backend


def test_inputs_are_by_position_or_name_and_so_are_outputs():
    prepared = kiln.backend.prepare(parse(LAYER), threads=1)
    for inputs in (X, [X], {"x": X}):
        outputs = prepared.run(inputs)
        np.testing.assert_array_equal([outputs[0], outputs["product"]], [Y, PRODUCT])
    with pytest.raises(kiln.InvalidArgument, match="has 1 inputs, but 2 were given"):
        prepared.run([X, X])


def test_a_node_runs_alone():
    node = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
    assert kiln.backend.run_node(node, [X, np.float32(0.5)]).y.tolist() == [[0.5, 0.5], [0.5, -1]]


def test_only_the_cpu_is_supported():
    assert kiln.backend.supports_device("CPU")
    with pytest.raises(kiln.InvalidArgument, match="not on CUDA"):
        kiln.backend.prepare(parse(LAYER), "CUDA")
