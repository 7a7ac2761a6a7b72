"""Time kiln beside ONNX Runtime and OpenVINO, and print a Markdown table.

Each FOLDER holds model.onnx and inputs.npz. Without any, the models are those of networks.py.
Every engine gets the inputs' shapes ahead of time unless --open is given.
With --precision fast, OpenVINO computes in bfloat16; with int8, the one peer is ONNX Runtime on its own dynamic
quantisation of the model. Errors are relative to ONNX Runtime in float32.
"""

import argparse
import shutil
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import openvino
from engines import Case, compile_library, onnxruntime_call, run_kiln, time_kiln
from networks import write_networks
from onnxruntime.quantization import quantize_dynamic

ROUNDS = 2

Outputs = list[np.ndarray]
Peer = Callable[[Case], Callable[[], Outputs]]
T = TypeVar("T")


def openvino_call(case: Case) -> Callable[[], Outputs]:
    core, inputs = openvino.Core(), case.inputs()
    model = core.read_model(case.model)
    model.reshape({name: openvino.PartialShape(shape) for name, shape in case.fixed_shapes().items()})
    hint = "bf16" if case.precision == "fast" else "f32"
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": hint, "INFERENCE_NUM_THREADS": case.threads}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


def peers(precision: str) -> dict[str, Peer]:
    return {"ONNX Runtime": onnxruntime_call} | ({} if precision == "int8" else {"OpenVINO": openvino_call})


def quantised(case: Case, folder: Path) -> Case:
    quantize_dynamic(case.model, folder / "model.onnx", op_types_to_quantize=["MatMul", "Gemm"])
    shutil.copy(case.folder / "inputs.npz", folder)
    return replace(case, folder=folder)


def run_peer(peer: Peer, case: Case) -> Outputs:
    return [np.array(output) for output in peer(case)()]


def time_peer(peer: Peer, case: Case) -> float:
    return case.median_ms(peer(case))


def in_own_process(work: Callable[[Peer, Case], T], peer: Peer, case: Case) -> T:
    """An engine's idle threads would slow the next one."""
    with ProcessPoolExecutor(1) as process:
        return process.submit(work, peer, case).result()


def error(found: Outputs, expected: Outputs) -> float:
    """The relative L2 distance of the worst output."""
    pairs = [(ours.astype(float), right.astype(float)) for ours, right in zip(found, expected, strict=True)]
    return float(np.max([np.linalg.norm(ours - right) / (np.linalg.norm(right) or 1) for ours, right in pairs]))


def compare(kiln: Path, case: Case) -> tuple[list[float], list[float]]:
    """The best median and the error of kiln and of each peer, which take turns."""
    with tempfile.TemporaryDirectory() as scratch:
        library, others = Path(scratch, "libmodel.so"), peers(case.precision).values()
        compile_library(kiln, case, library)
        theirs = quantised(case, Path(scratch)) if case.precision == "int8" else case
        expected = in_own_process(run_peer, onnxruntime_call, case)
        results = [run_kiln(kiln, case, library), *(in_own_process(run_peer, peer, theirs) for peer in others)]

        def one_round() -> list[float]:
            return [time_kiln(kiln, case, library), *(in_own_process(time_peer, peer, theirs) for peer in others)]

        times = [min(times) for times in zip(*(one_round() for _ in range(ROUNDS)), strict=True)]
        return times, [error(outputs, expected) for outputs in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", metavar="FOLDER", type=Path, nargs="*")
    parser.add_argument("--kiln", type=Path, default=Path("target/release/kiln"))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1.5, help="the least time for each engine in a round")
    parser.add_argument("--open", action="store_true", help="leave symbolic dims open")
    parser.add_argument("--precision", choices=["f32", "fast", "int8"], default="f32")
    options = parser.parse_args()

    folders = options.folders or write_networks(Path("target/networks"))
    columns = [*(f"{engine} | Error" for engine in ["kiln", *peers(options.precision)]), "Speed-up"]
    print(f"| Model | {' | '.join(columns)} |\n|---|{'--:|' * (2 * len(columns) - 1)}")
    ratios = []
    for folder in folders:
        case = Case(folder, options.threads, options.seconds, options.open, options.precision)
        times, errors = compare(options.kiln, case)
        ratios.append(min(times[1:]) / times[0])
        cells = " | ".join(f"{ms:.3g} | {distance:.0e}" for ms, distance in zip(times, errors, strict=True))
        print(f"| {folder.name} | {cells} | {ratios[-1]:.2f} |", flush=True)
    print(f"| Geometric mean |{' |' * (2 * len(columns) - 2)} {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
