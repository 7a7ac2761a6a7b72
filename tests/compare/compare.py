"""Time kiln beside ONNX Runtime and OpenVINO, and print a Markdown table.

Each FOLDER holds model.onnx and inputs.npz. Without any, the models are those of networks.py.
Every engine gets the inputs' shapes ahead of time unless --open is given.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import openvino
from engines import Case, compile_library, time_kiln, time_onnxruntime
from networks import write_networks

ROUNDS = 2


def time_openvino(case: Case) -> float:
    core, inputs = openvino.Core(), case.inputs()
    model = core.read_model(case.model)
    model.reshape({name: openvino.PartialShape(shape) for name, shape in case.fixed_shapes().items()})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": case.threads}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return case.median_ms(lambda: request.infer(inputs, share_inputs=True, share_outputs=True))


def in_own_process(measure: Callable[[Case], float], case: Case) -> float:
    """An engine's idle threads would slow the next one."""
    with ProcessPoolExecutor(1) as process:
        return process.submit(measure, case).result()


def compare(kiln: Path, case: Case) -> list[float]:
    """The best median of kiln, ONNX Runtime and OpenVINO, which take turns."""
    with tempfile.TemporaryDirectory() as scratch:
        library = Path(scratch, "libmodel.so")
        compile_library(kiln, case, library)

        def one_round() -> list[float]:
            ours = time_kiln(kiln, case, library)
            return [ours, in_own_process(time_onnxruntime, case), in_own_process(time_openvino, case)]

        return [min(times) for times in zip(*(one_round() for _ in range(ROUNDS)), strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", metavar="FOLDER", type=Path, nargs="*")
    parser.add_argument("--kiln", type=Path, default=Path("target/release/kiln"))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1.5, help="the least time for each engine in a round")
    parser.add_argument("--open", action="store_true", help="leave symbolic dims open")
    options = parser.parse_args()

    folders = options.folders or write_networks(Path("target/networks"))
    print("| Model | kiln | ONNX Runtime | OpenVINO | Speed-up |\n|---|--:|--:|--:|--:|")
    ratios = []
    for folder in folders:
        times = compare(options.kiln, Case(folder, options.threads, options.seconds, options.open))
        ratios.append(min(times[1:]) / times[0])
        print(f"| {folder.name} | {' | '.join(f'{ms:.3g}' for ms in times)} | {ratios[-1]:.2f} |", flush=True)
    print(f"| Geometric mean | | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
