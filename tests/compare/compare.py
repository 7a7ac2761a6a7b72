"""Time kiln beside ONNX Runtime and OpenVINO, and print a Markdown table.

Each FOLDER holds model.onnx and inputs.npz. Every engine gets the inputs' shapes ahead of time unless --open is given.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import openvino
from numpy.typing import NDArray

Arrays = dict[str, NDArray[np.generic]]

SECONDS = 1.5
LEAST_CALLS = 9
ROUNDS = 2


@dataclass(frozen=True)
class Case:
    folder: Path
    threads: int
    is_open: bool

    @property
    def model(self) -> str:
        return str(self.folder / "model.onnx")

    def inputs(self) -> Arrays:
        return dict(np.load(self.folder / "inputs.npz"))

    def fixed_shapes(self) -> dict[str, tuple[int, ...]]:
        return {} if self.is_open else {name: array.shape for name, array in self.inputs().items()}


def median_ms(call: Callable[[], object]) -> float:
    call()
    ticks = [time.perf_counter()]
    while len(ticks) <= LEAST_CALLS or ticks[-1] - ticks[0] < SECONDS:
        call()
        ticks.append(time.perf_counter())
    return 1e3 * float(np.median(np.diff(ticks)))


def time_onnxruntime(case: Case) -> float:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = case.threads
    shapes, inputs = case.fixed_shapes(), case.inputs()
    for port in onnx.load(case.model, load_external_data=False).graph.input:
        for dim, size in zip(port.type.tensor_type.shape.dim, shapes.get(port.name, ()), strict=False):
            if dim.dim_param:
                options.add_free_dimension_override_by_name(dim.dim_param, size)
    session = onnxruntime.InferenceSession(case.model, options, providers=["CPUExecutionProvider"])
    return median_ms(lambda: session.run(None, inputs))


def time_openvino(case: Case) -> float:
    core, inputs = openvino.Core(), case.inputs()
    model = core.read_model(case.model)
    model.reshape({name: openvino.PartialShape(shape) for name, shape in case.fixed_shapes().items()})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": case.threads}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return median_ms(lambda: request.infer(inputs, share_inputs=True, share_outputs=True))


def in_own_process(measure: Callable[[Case], float], case: Case) -> float:
    """An engine's idle threads would slow the next one."""
    with ProcessPoolExecutor(1) as process:
        return process.submit(measure, case).result()


def compare(kiln: Path, case: Case) -> list[float]:
    """The best median of kiln, ONNX Runtime and OpenVINO, which take turns."""
    shapes = [f"--shape={name}={'x'.join(map(str, shape))}" for name, shape in case.fixed_shapes().items() if shape]
    with tempfile.TemporaryDirectory() as scratch:
        library = f"{scratch}/libmodel.so"
        subprocess.run([str(kiln), "compile", case.model, "-o", library, *shapes], check=True)
        bench = [str(kiln), "bench", library, f"--inputs={case.folder / 'inputs.npz'}", f"--threads={case.threads}"]

        def one_round() -> list[float]:
            ours = json.loads(subprocess.check_output([*bench, "--json"]))["median_ms"]
            return [ours, in_own_process(time_onnxruntime, case), in_own_process(time_openvino, case)]

        return [min(times) for times in zip(*(one_round() for _ in range(ROUNDS)), strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", metavar="FOLDER", type=Path, nargs="+")
    parser.add_argument("--kiln", type=Path, default=Path("target/release/kiln"))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--open", action="store_true", help="leave symbolic dims open")
    options = parser.parse_args()

    print("| Model | kiln | ONNX Runtime | OpenVINO | Speed-up |\n|---|--:|--:|--:|--:|")
    ratios = []
    for folder in options.folders:
        times = compare(options.kiln, Case(folder, options.threads, options.open))
        ratios.append(min(times[1:]) / times[0])
        print(f"| {folder.name} | {' | '.join(f'{ms:.3g}' for ms in times)} | {ratios[-1]:.2f} |", flush=True)
    print(f"| Geometric mean | | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
