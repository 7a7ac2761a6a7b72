"""Models from ONNX text, with seeded weights and inputs."""

import math
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray

Arrays = dict[str, NDArray[np.generic]]

HEADER = '<ir_version: 10, opset_import: ["": 21]>'


def sample(port: onnx.ValueInfoProto, index_limit: int, random: np.random.Generator) -> NDArray[np.generic]:
    """A weight if the name starts with `w`, positive numbers if with `p`, and indices if with `i`."""
    shape = [dim.dim_value for dim in port.type.tensor_type.shape.dim]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
    if port.name.startswith("i"):
        return random.integers(0, index_limit, shape).astype(dtype)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    if dtype.kind in "iu":
        least = 1 if port.name.startswith("p") else max(np.iinfo(dtype).min, -1000)
        return random.integers(least, min(np.iinfo(dtype).max, 1000), shape).astype(dtype)
    numbers = random.standard_normal(shape)
    if port.name.startswith("w"):
        numbers /= math.sqrt(math.prod(shape[1:]))
    return (np.abs(numbers) + 0.01 if port.name.startswith("p") else numbers).astype(dtype)


def write_case(folder: Path, inputs: str, nodes: str, index_limit: int = 1) -> None:
    """Writes model.onnx, whose output is `y`, and inputs.npz."""
    model = onnx.parser.parse_model(f"{HEADER} model ({inputs}) => (y) {{ {nodes} }}")
    graph, random = model.graph, np.random.default_rng(0)
    constants = {constant.name for constant in graph.initializer}
    arrays = {port.name: sample(port, index_limit, random) for port in graph.input if port.name not in constants}
    weights = [name for name in arrays if name.startswith("w")]
    graph.initializer.extend(onnx.numpy_helper.from_array(arrays.pop(name), name) for name in weights)
    for port in [port for port in graph.input if port.name not in arrays]:
        graph.input.remove(port)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", allow_pickle=False, **arrays)
