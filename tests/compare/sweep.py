"""Time single operators, small and large, beside ONNX Runtime, and print a Markdown table.

The cases are in operators.txt. Each is compiled, checked against ONNX Runtime and then timed.
"""

import argparse
import re
import statistics
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from engines import Case, compile_library, onnxruntime_call, time_kiln, time_onnxruntime
from models import write_case

# Rows, columns, channels, the height of an image, and the length of a list.
SIZES = {
    "small": {"R": 20, "C": 100, "K": 16, "H": 14, "N": 1000},
    "large": {"R": 512, "C": 1024, "K": 64, "H": 56, "N": 100_000},
}
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Operator:
    name: str
    inputs: str
    nodes: str
    rows: int


def substitute(text: str, values: dict[str, object]) -> str:
    return re.sub(r"\b[A-Z]\b", lambda letter: str(values[letter[0]]), text)


def operators() -> Iterator[Operator]:
    for line in Path(__file__).with_name("operators.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            name, types, inputs, nodes = (field.strip() for field in line.split("|"))
            for dtype in types.split():
                for size, dims in SIZES.items():
                    texts = (substitute(text, {"T": dtype, **dims}) for text in (inputs, nodes))
                    yield Operator(f"{name}.{dtype}.{size}", next(texts), next(texts), dims["R"])


def build(kiln: Path, operator: Operator, case: Case, library: Path) -> None:
    write_case(case.folder, operator.inputs, operator.nodes, operator.rows)
    compile_library(kiln, case, library)
    outputs = case.folder / "outputs.npz"
    subprocess.run([kiln, "run", library, case.inputs_option, "-o", outputs], check=True)
    [expected], actual = onnxruntime_call(case)(), np.load(outputs)["y"]
    tolerance = TOLERANCE if expected.dtype.kind == "f" else 0
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=operator.name, strict=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression to find in NAME.TYPE.SIZE")
    parser.add_argument("--kiln", type=Path, default=Path("target/release/kiln"))
    parser.add_argument("--folder", type=Path, default=Path("target/sweep"), help="where the cases are kept")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.1, help="the least time for each engine and case")
    parser.add_argument("--only", choices=["build", "time"], help="do one half of the work")
    options = parser.parse_args()

    chosen = [operator for operator in operators() if re.search(options.pattern, operator.name)]
    if not chosen:
        parser.error(f"no case matches {options.pattern!r}")
    cases = [Case(options.folder / operator.name, options.threads, options.seconds) for operator in chosen]
    libraries = [case.folder / "libmodel.so" for case in cases]
    if options.only != "time":
        for operator, case, library in zip(chosen, cases, libraries, strict=True):
            build(options.kiln, operator, case, library)
    if options.only == "build":
        return

    print("| Case | kiln, µs | ONNX Runtime, µs | Speed-up |\n|---|--:|--:|--:|")
    ratios = []
    for case, library in zip(cases, libraries, strict=True):
        ours, theirs = time_kiln(options.kiln, case, library), time_onnxruntime(case)
        ratios.append(theirs / ours)
        print(f"| {case.folder.name} | {1e3 * ours:.1f} | {1e3 * theirs:.1f} | {ratios[-1]:.2f} |", flush=True)
    print(f"| Geometric mean | | | {statistics.geometric_mean(ratios):.2f} |")
    print(f"\nkiln is slower on {sum(ratio < 1 for ratio in ratios)} of {len(ratios)} cases.")


if __name__ == "__main__":
    main()
