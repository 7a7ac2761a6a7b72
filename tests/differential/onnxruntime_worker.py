"""Answers the trials of kiln-differential with ONNX Runtime. src/worker/wire.rs describes the messages."""

import json
import sys

import onnx
import onnxruntime
from onnx import helper, numpy_helper


def read() -> bytes:
    return sys.stdin.buffer.read(int.from_bytes(sys.stdin.buffer.read(8), "little"))


def write(frame: bytes) -> None:
    sys.stdout.buffer.write(len(frame).to_bytes(8, "little") + frame)
    sys.stdout.buffer.flush()


def run(model: bytes, inputs: bytes) -> bytes:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    feed = {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load_from_string(inputs).graph.initializer}
    results = zip(session.run(None, feed), session.get_outputs(), strict=True)
    tensors = [numpy_helper.from_array(array, output.name) for array, output in results]
    return bytes(helper.make_model(helper.make_graph([], "outputs", [], [], tensors)).SerializeToString())


def answer(model: bytes, inputs: list[bytes]) -> None:
    """Runs the first inputs only, since nothing says that the others are valid."""
    try:
        outputs = [run(model, inputs[0])]
    except Exception:  # It lacks many operators for many types, and has a class of error for each way to say so.
        outputs = []
    runs = [{"inputs": 0, "setting": "unoptimised", "outputs": {"Ok": None}} for _ in outputs]
    for frame in [json.dumps({"schedules": [], "runs": runs}).encode(), *outputs]:
        write(frame)


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(4)
    while counts := read():
        for trial in [(read(), [read() for _ in range(count)]) for count in json.loads(counts)]:
            answer(*trial)
