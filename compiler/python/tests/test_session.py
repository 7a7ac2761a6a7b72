"""Making sessions, and what they say of themselves."""

import pickle

import numpy as np
import onnx
import pytest
from conftest import HEADER, LAYER, PRODUCT, X, Y, binary, parse

import kiln
from kiln import NodeArg

SUM = "sum (float[n, 2] x, int64[1] axis) => (y) { y = ReduceSum <keepdims = 0> (x, axis) }"


def test_a_model_is_a_path_or_bytes_or_a_text_file(layer):
    text = layer.with_name("-my model=1.onnxtxt")
    text.write_text(HEADER + LAYER)
    for model in (layer, str(layer), layer.read_bytes(), text):
        np.testing.assert_array_equal(kiln.InferenceSession(model).run(None, {"x": X}), [Y, PRODUCT])


def test_the_signature_and_metadata_are_in_onnxruntimes_terms():
    model = parse("m (float[n, ?] x, bool b) => (float[n, ?] y, shape) { y = Relu (x) shape = Shape (x) }")
    model.producer_name, model.model_version = "me", 3
    onnx.helper.set_model_props(model, {"names": "cat, dog"})
    session = kiln.InferenceSession(model.SerializeToString())
    assert session.get_inputs() == [NodeArg("x", "tensor(float)", ["n", None]), NodeArg("b", "tensor(bool)", [])]
    assert session.get_outputs() == [NodeArg("y", "tensor(float)", ["n", None]), NodeArg("shape", "tensor(int64)", [2])]
    assert session.get_modelmeta() == kiln.ModelMetadata("me", "m", "", "", "", 3, {"names": "cat, dog"})


def test_shapes_and_dims_can_be_fixed(layer):
    options = kiln.SessionOptions()
    options.add_free_dimension_override_by_name("n", 2)
    options.add_free_dimension_override_by_name("absent", 7)
    for session in (
        kiln.InferenceSession(layer, threads=1, shapes={"x": X.shape}),
        kiln.InferenceSession(layer, 1, {"x": X.shape}),
        kiln.InferenceSession(layer, options, ["CPUExecutionProvider"]),
    ):
        assert [each.shape for each in session.get_inputs() + session.get_outputs()] == [[2, 2]] * 3
        with pytest.raises(kiln.InvalidArgument, match="axis 0 has size 1, not 2"):
            session.run(None, {"x": X[:1]})


def test_other_providers_are_ignored_with_a_warning(layer):
    with pytest.warns(match="ignores CUDAExecutionProvider"):
        session = kiln.InferenceSession(layer, providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": -1}, "threads cannot be -1"),
        ({"shapes": {"z": [1]}}, 'no input "z"'),
        ({"shapes": {"x": [1, 3]}}, r"must have the shape \[n, 2\]"),
        ({"shapes": {"x": [-1, 2]}}, 'a size of "x" cannot be -1'),
        ({"precision": "best"}, "invalid value 'best'"),
    ],
)
def test_bad_options_are_named(layer, options, message):
    with pytest.raises(kiln.InvalidArgument, match=message):
        kiln.InferenceSession(layer, **options)


def test_bad_models_are_named(layer):
    for model, message in [
        (layer.with_name("absent.onnx"), "absent.onnx"),
        (layer.read_bytes()[:60], "cut short|truncated"),
        (binary("m (float x) => (y) { y = custom.Magic (x) }"), "^unsupported operator.*Magic"),
    ]:
        with pytest.raises(kiln.ModelError, match=message):
            kiln.InferenceSession(model)


def test_an_input_that_decides_an_axis_is_compiled_in_at_each_run(tmp_path):
    path = tmp_path / "sum.onnx"
    path.write_bytes(binary(SUM))
    session = kiln.InferenceSession(path)
    path.unlink()
    for x, axis in [(X, 0), (X + 1, 1), (X[:1], 1), (X + 2, 0)]:
        np.testing.assert_array_equal(session.run(None, {"x": x, "axis": [axis]})[0], x.sum(axis))
    with pytest.raises(kiln.InvalidArgument, match='input "axis" is missing'):
        session.run(None, {"x": X})


def test_an_input_of_unknown_rank_takes_any():
    session = kiln.InferenceSession(binary("m (float[] x) => (y) { y = Neg (x) }"))
    for x in (X, X[0]):
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], -x)


def test_an_initializer_can_be_overridden():
    session = kiln.InferenceSession(binary("m (float[2] x, float[2] b = {1, 2}) => (y) { y = Add (x, b) }"))
    assert [each.name for each in session.get_inputs() + session.get_overridable_initializers()] == ["x", "b"]
    assert session.run(None, {"x": [1, 1]})[0].tolist() == [2, 3]
    assert session.run(None, {"x": [1, 1], "b": [5, 6]})[0].tolist() == [6, 7]


def test_a_pickle_holds_the_model_and_its_external_data(layer):
    model = onnx.load(layer)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([[1, 2], [3, 4]]), "w"))
    onnx.save(model, layer, save_as_external_data=True, location="weights", size_threshold=0)
    pickled = pickle.dumps(kiln.InferenceSession(layer, shapes={"x": [2, 2]}))
    layer.unlink()
    layer.with_name("weights").unlink()
    session = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert session.get_inputs()[0].shape == [2, 2]
    np.testing.assert_array_equal(session.run(None, {"x": X}), [Y, PRODUCT])


def test_a_model_that_has_changed_is_not_pickled(layer):
    session = kiln.InferenceSession(layer)
    layer.write_bytes(binary(LAYER.replace("Relu", "Abs")))
    with pytest.raises(kiln.ModelError, match="layer.onnx has changed"):
        pickle.dumps(session)
    np.testing.assert_array_equal(session.run(["y"], {"x": X}), [Y])
