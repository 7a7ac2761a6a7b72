"""Writes the first inputs and the dictionary of each fuzz target: seeds.py KILN NODE_TESTS FOLDER.

They come from the repository's text models and snapshots, and from a small node test of each kind.
"""

import itertools
import json
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

ROOT = Path(__file__).parents[2]
LARGEST_SEED = 2560
LARGEST_CONSTANT = 100

# The sources whose quoted words make up each target's dictionary.
VOCABULARIES = {
    "official": [
        "grammar/*.pest",
        "grammar/src/official/*.rs",
        "grammar/src/core/*.rs",
        "compiler/tensor/src/dtype.rs",
    ],
    "onnx_std": ["grammar/onnx_std.pest", "grammar/src/onnx_std/*.rs", "compiler/tensor/src/dtype.rs"],
    "onnx": [],
    "tvm": ["compiler/tvm/src/json.rs", "compiler/tvm/src/import/*.rs"],
}
EXTREMES = [str(sign * (2**bits - 1)) for bits in (31, 32, 47, 63, 64) for sign in (1, -1)]

# Each is the number of operands, an operator of NNVM, and its attributes.
NNVM_NODES = [
    "1 clip a_min=-1 a_max=2.5",
    "1 __rsub_scalar__ scalar=3",
    "2 prelu axis=2",
    "5 batch_norm epsilon=1 center=0 axis=-1",
    "3 dense units=1",
    "2 conv2d channels=2 kernel_size=[1L,1L] use_bias=False layout=NHWC kernel_layout=HWIO",
    "3 conv2d_transpose channels=1 kernel_size=(1,2) strides=(1,2) output_padding=(0,1)",
    "1 avg_pool2d pool_size=2 padding=(1,1) ceil_mode=True",
    "1 upsampling scale=2 method=BILINEAR",
    "2 concatenate axis=0",
    "1 squeeze axis=1",
    "1 reshape shape=(0,-3,-4,-1,2,-2)",
    "1 transpose axes=(0,-1)",
    "1 pad pad_width=((0,0),(1,0)) pad_value=9",
    "1 sum axis=(0,-1) exclude=True keepdims=1",
    "2 tvm_op func_name=add num_inputs=2 num_outputs=1 flatten_data=0",
]


class Converter:
    """Has kiln write files in other forms."""

    def __init__(self, kiln: str, scratch: Path) -> None:
        self.kiln, self.scratch = kiln, scratch

    def __call__(self, source: Path, suffix: str, *options: str) -> bytes:
        """Empty if the source has no such form."""
        output = self.scratch.with_suffix(suffix)
        done = subprocess.run([self.kiln, "opt", source, "-o", output, *options], stderr=subprocess.DEVNULL)
        return output.read_bytes() if done.returncode == 0 else b""


def node_tests(folder: Path) -> list[Path]:
    """The first small model with each set of operators and attributes."""
    kinds: dict[frozenset[str], Path] = {}
    for path in sorted(folder.glob("*/model.onnx")):
        if path.stat().st_size <= LARGEST_SEED and "expanded" not in path.parent.name:
            nodes = onnx.load(path).graph.node
            names = [node.op_type for node in nodes] + [given.name for node in nodes for given in node.attribute]
            kinds.setdefault(frozenset(names), path)
    return list(kinds.values())


def with_constants(test: Path) -> bytes:
    """The model with its small operands as initializers, since many operators expand only once those are known."""
    model = onnx.load(test)
    for position, declared in reversed(list(enumerate(model.graph.input))[1:]):
        data = test.with_name(f"input_{position}.pb")
        if declared.type.HasField("tensor_type") and data.exists() and data.stat().st_size <= LARGEST_CONSTANT:
            model.graph.initializer.add().CopyFrom(onnx.load_tensor(data))
            model.graph.initializer[-1].name = declared.name
            del model.graph.input[position]
    return bytes(model.SerializeToString())


def snapshots() -> Iterator[bytes]:
    """What follows the header of each snapshot of a model."""
    for path in sorted([*ROOT.glob("tests/passes/*/*.snap"), *ROOT.glob("grammar/tests/snapshots/*.snap")]):
        text = path.read_bytes().split(b"---\n", 2)[-1]
        if text.startswith(b"<"):
            yield text


def tvm_graph(description: str) -> dict[str, Any]:
    operands, operator, *attributes = description.split()
    count = int(operands)
    nodes: list[dict[str, Any]] = [{"op": "null", "name": str(number), "inputs": []} for number in range(count)]
    nodes[0]["attrs"] = {"__shape__": "(0,2)", "__dtype__": "0"}
    attrs = dict(attribute.split("=") for attribute in attributes)
    nodes.append({"op": operator, "name": "y", "attrs": attrs, "inputs": [[number, 0] for number in range(count)]})
    graph = {"nodes": nodes, "arg_nodes": list(range(count)), "heads": [[count, 0, 0]]}
    if operator != "tvm_op":
        return graph
    columns = {"dltype": "float32", "shape": [2, 3], "storage_id": 0}
    plan = {name: ["list", [item] * len(nodes)] for name, item in columns.items()}
    return {**graph, "node_row_ptr": list(range(len(nodes) + 1)), "attrs": plan}


def tvm_bundles(convert: Converter) -> Iterator[bytes]:
    archive = convert.scratch.with_suffix(".npz")
    weights: dict[str, Any] = {"1": np.ones((2, 3), np.float32), "2": np.ones((2, 2), ">i2", order="F")}
    np.savez(archive, **weights)
    forms = [convert(archive, ".params"), archive.read_bytes()]
    np.savez_compressed(archive, **weights)
    for node, params in zip(reversed(NNVM_NODES), itertools.cycle([*forms, archive.read_bytes()])):
        yield json.dumps(tvm_graph(node), separators=(",", ":")).encode() + b"\0" + params


def dictionary(patterns: list[str]) -> str:
    sources = (path.read_text() for pattern in patterns for path in ROOT.glob(pattern))
    words = {word for source in sources for word in re.findall(r'"([!#-\[\]-~]{2,24})"', source)}
    return "".join(f'"{word}"\n' for word in sorted(words) + EXTREMES)


def write(folder: Path, seeds: Iterable[bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        if 0 < len(seed) <= LARGEST_SEED:
            (folder / f"seed-{number}").write_bytes(seed)
    folder.with_suffix(".dict").write_text(dictionary(VOCABULARIES[folder.name]))


def main() -> None:
    kiln, tests, folder = sys.argv[1], node_tests(Path(sys.argv[2])), Path(sys.argv[3])
    folder.mkdir(parents=True, exist_ok=True)
    convert = Converter(kiln, folder / "scratch")
    write(folder / "official", itertools.chain(snapshots(), (convert(test, ".txt") for test in tests[::3])))
    texts = sorted((folder / "official").iterdir())
    own = [convert(text, ".onnx", "--passes=none") for text in texts + sorted(ROOT.glob("tests/passes/*/*.onnxtxt"))]
    write(folder / "onnx", own + [with_constants(test) for test in tests])
    binaries = sorted((folder / "onnx").iterdir())
    write(folder / "onnx_std", (convert(path, ".txt", "--passes=none", "--dialect=onnx-std") for path in binaries[::3]))
    write(folder / "tvm", tvm_bundles(convert))


if __name__ == "__main__":
    main()
