"""Prints how the time and memory of `kiln opt` and `kiln compile` grow with the number of nodes.

Usage: scale.py KILN [NAME | MODEL.onnx]...
"""

import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import onnx.compose

HEADER = '<ir_version: 10, opset_import: ["" : 21]>'
NODES = (10_000, 100_000)
COPIES = (1, 10)
RUNS = {"opt": 3, "compile": 1}


def weights(name: str, *shape: int) -> str:
    """The text of an initializer."""
    elements = ", ".join(str(random.randint(1, 99) / 100) for _ in range(math.prod(shape)))
    return f"float{list(shape)} {name} = {{{elements}}}"


def repeated(nodes: int, inputs: str, constants: list[str], block: list[str], nested: int = 0) -> str:
    """Copies of a block that takes `IN` to `OUT`, each with its number for `@`. It has `nested` nodes in subgraphs."""
    count, text = nodes // (len(block) + nested), "\n".join(block)
    body = (text.replace("@", f"_{at}").replace("IN", f"t{at}").replace("OUT", f"t{at + 1}") for at in range(count))
    return "\n".join([HEADER, f"m ({inputs}) => (t{count}) <{', '.join(constants)}> {{", *body, "}"])


def chain(nodes: int) -> str:
    block = ["a@ = Add (IN, t0)", "m@ = Mul (a@, w)", "r@ = Relu (m@)", "OUT = Sub (r@, t0)"]
    return repeated(nodes, "float[n, 64] t0, float[64] w", [], block)


def layers(nodes: int) -> str:
    block = ["m@ = MatMul (IN, w)", "a@ = Add (m@, b)", "r@ = Relu (a@)", "OUT = Softmax (r@)"]
    return repeated(nodes, "float[n, 4] t0", [weights("w", 4, 4), weights("b", 4)], block)


def residual(nodes: int) -> str:
    conv = "Conv <pads = [1, 1, 1, 1]>"
    block = [f"a@ = {conv} (IN, w, b)", "r@ = Relu (a@)", f"c@ = {conv} (r@, w, b)", "s@ = Add (c@, IN)"]
    constants = [weights("w", 8, 8, 3, 3), weights("b", 8)]
    return repeated(nodes, "float[n, 8, 14, 14] t0", constants, [*block, "OUT = Relu (s@)"])


def transformer(nodes: int) -> str:
    def linear(result: str, operand: str, matrix: str) -> list[str]:
        return [f"{result}_product@ = MatMul ({operand}, {matrix})", f"{result}@ = Add ({result}_product@, b)"]

    block = ["normal@ = LayerNormalization (IN, b, b)"]
    for name, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])):
        block += linear(name, "normal@", f"w{name}")
        block += [f"{name}s@ = Reshape ({name}@, heads)", f"{name}t@ = Transpose <perm = {order}> ({name}s@)"]
    block += ["scores@ = MatMul (qt@, kt@)", "scaled@ = Mul (scores@, scale)", "shares@ = Softmax (scaled@)"]
    block += ["mixed@ = MatMul (shares@, vt@)", "joined@ = Transpose <perm = [0, 2, 1, 3]> (mixed@)"]
    block += ["rows@ = Reshape (joined@, width)", *linear("o", "rows@", "wo"), "r@ = Add (o@, IN)"]
    block += ["again@ = LayerNormalization (r@, b, b)", *linear("up", "again@", "wq"), "g@ = Gelu (up@)"]
    block += [*linear("down", "g@", "wk"), "OUT = Add (down@, r@)"]
    constants = [weights(f"w{name}", 32, 32) for name in "qkvo"] + [weights("b", 32), "float scale = {0.3}"]
    constants += ["int64[4] heads = {0, 0, 4, 8}", "int64[3] width = {0, 0, 32}"]
    return repeated(nodes, "float[batch, length, 32] t0", constants, block)


def branches(nodes: int) -> str:
    arms = "then_branch = a () => (u@) { u@ = Relu (IN) }, else_branch = b () => (v@) { v@ = Neg (IN) }"
    return repeated(nodes, "float[n] t0, bool c", [], [f"OUT = If (c) <{arms}>"], nested=2)


def concat(nodes: int) -> str:
    body = [f"t{at} = LeakyRelu <alpha = {at}.5> (x)" for at in range(nodes)]
    parts = ", ".join(f"t{at}" for at in range(nodes))
    return "\n".join([HEADER, "m (float[4] x) => (y) {", *body, f"y = Concat <axis = 0> ({parts})", "}"])


GRAPHS: dict[str, Callable[[int], str]] = {
    graph.__name__: graph for graph in (chain, layers, residual, transformer, branches, concat)
}


def side_by_side(source: str, copies: int, target: Path) -> int:
    """Saves a model whose copies share only their weights, and gives its number of nodes."""
    model = onnx.load(source)
    graphs = [onnx.compose.add_prefix_graph(model.graph, f"c{at}_", rename_initializers=False) for at in range(copies)]
    for field in ("node", "input", "output", "value_info"):
        del getattr(model.graph, field)[:]
        getattr(model.graph, field).extend(item for graph in graphs for item in getattr(graph, field))
    onnx.save(model, target)
    return len(model.graph.node)


def models(subject: str, folder: Path) -> Iterator[tuple[int, Path]]:
    """A small and a large model, each with its number of nodes."""
    for nodes, copies in zip(NODES, COPIES, strict=True):
        if subject in GRAPHS:
            (folder / "m.onnxtxt").write_text(GRAPHS[subject](nodes))
            yield nodes, folder / "m.onnxtxt"
        else:
            # A command's peak memory starts from that of this process.
            with ProcessPoolExecutor(1) as other:
                count = other.submit(side_by_side, subject, copies, folder / "m.onnx").result()
            yield count, folder / "m.onnx"


def measure(command: list[str | Path]) -> tuple[float, float]:
    """The seconds and the peak megabytes of a command."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status != 0:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1e3


def main(kiln: str, *subjects: str) -> None:
    random.seed(0)
    with tempfile.TemporaryDirectory() as name:
        for subject in subjects or GRAPHS:
            for nodes, model in models(subject, Path(name)):
                for command, runs in RUNS.items():
                    output = ["-o", f"{name}/libm.so"] if command == "compile" else []
                    seconds, peaks = zip(*(measure([kiln, command, model, *output]) for _ in range(runs)), strict=True)
                    print(f"{subject} {nodes} {command}: {statistics.median(seconds):.2f} s, {max(peaks):.0f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
