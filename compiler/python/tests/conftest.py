import numpy as np
import onnx
import pytest

HEADER = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3, "custom": 1]>'
LAYER = """layer (float[n, 2] x) => (float[n, 2] y, float[n, 2] product) <float[2, 2] w = {1, 2, 3, 4}> {
    product = MatMul (x, w)
    y = Relu (product)
}"""
X = np.array([[1, 1], [1, -1]], np.float32)
Y = [[4, 6], [0, 0]]
PRODUCT = [[4, 6], [-2, -2]]


def parse(graph):
    return onnx.parser.parse_model(f"{HEADER} {graph}")


def binary(graph):
    return parse(graph).SerializeToString()


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KILN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def layer(tmp_path):
    path = tmp_path / "layer.onnx"
    onnx.save(parse(LAYER), path)
    return path
