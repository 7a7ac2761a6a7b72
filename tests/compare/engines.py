"""Compiling and timing a model in kiln and in ONNX Runtime."""

import json
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from models import Arrays

LEAST_CALLS = 9


@dataclass(frozen=True)
class Case:
    """A folder with model.onnx and inputs.npz, and how to time it."""

    folder: Path
    threads: int
    seconds: float
    is_open: bool = False
    precision: str = "f32"

    @property
    def model(self) -> str:
        return str(self.folder / "model.onnx")

    @property
    def inputs_option(self) -> str:
        return f"--inputs={self.folder / 'inputs.npz'}"

    def inputs(self) -> Arrays:
        return dict(np.load(self.folder / "inputs.npz"))

    def fixed_shapes(self) -> dict[str, tuple[int, ...]]:
        return {} if self.is_open else {name: array.shape for name, array in self.inputs().items()}

    def median_ms(self, call: Callable[[], object]) -> float:
        call()
        ticks = [time.perf_counter()]
        while len(ticks) <= LEAST_CALLS or ticks[-1] - ticks[0] < self.seconds:
            call()
            ticks.append(time.perf_counter())
        return 1e3 * float(np.median(np.diff(ticks)))


def compile_library(kiln: Path, case: Case, library: Path) -> None:
    shapes = [f"--shape={name}={'x'.join(map(str, shape))}" for name, shape in case.fixed_shapes().items() if shape]
    subprocess.run([kiln, "compile", case.model, "-o", library, f"--precision={case.precision}", *shapes], check=True)


def run_kiln(kiln: Path, case: Case, library: Path) -> list[np.ndarray]:
    outputs = library.with_suffix(".npz")
    subprocess.run([kiln, "run", library, case.inputs_option, "-o", outputs], check=True)
    return list(np.load(outputs).values())


def time_kiln(kiln: Path, case: Case, library: Path) -> float:
    options = [case.inputs_option, f"--threads={case.threads}", f"--seconds={case.seconds}", "--json"]
    return float(json.loads(subprocess.check_output([kiln, "bench", library, *options]))["median_ms"])


def onnxruntime_call(case: Case) -> Callable[[], list[np.ndarray]]:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = case.threads
    shapes, inputs = case.fixed_shapes(), case.inputs()
    for port in onnx.load(case.model, load_external_data=False).graph.input:
        for dim, size in zip(port.type.tensor_type.shape.dim, shapes.get(port.name, ()), strict=False):
            if dim.dim_param:
                options.add_free_dimension_override_by_name(dim.dim_param, size)
    session = onnxruntime.InferenceSession(case.model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def time_onnxruntime(case: Case) -> float:
    return case.median_ms(onnxruntime_call(case))
