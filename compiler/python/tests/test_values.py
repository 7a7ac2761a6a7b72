"""What goes into a run and comes out of it."""

import tracemalloc
from types import MappingProxyType

import ml_dtypes
import numpy as np
import onnx
import pytest
from conftest import LAYER, PRODUCT, X, Y, binary, parse

import kiln


@pytest.fixture(scope="module")
def session():
    return kiln.InferenceSession(binary(LAYER))


def test_outputs_come_in_the_order_asked_for(session):
    np.testing.assert_array_equal(session.run(["product"], {"x": X}), [PRODUCT])
    np.testing.assert_array_equal(session.run(("product", "y", "product"), {"x": X}), [PRODUCT, Y, PRODUCT])
    np.testing.assert_array_equal(session.run(output_names=[], input_feed=MappingProxyType({"x": X})), [Y, PRODUCT])


def test_outputs_outlive_later_runs_and_the_session():
    session = kiln.InferenceSession(binary("m (float[n] x) => (y, at) { y = Neg (x) at = NonZero (x) }"))
    results = [session.run(None, {"x": x}) for x in ([0, 5, 6], [7, 0, 0], [0], [])]
    del session
    assert [y.tolist() for y, _ in results] == [[0, -5, -6], [-7, 0, 0], [0], []]
    assert [at.tolist() for _, at in results] == [[[1, 2]], [[0]], [[]], [[]]]


def test_the_memory_of_a_large_output_is_used_again_only_once_no_view_of_it_is_left():
    session = kiln.InferenceSession(binary("m (float[n] x) => (y) { y = Neg (x) }"))
    first, second, third = (np.full(10_000 + size, size, np.float32) for size in (1, 2, 3))
    view = session.run(None, {"x": first})[0][5:]
    address = session.run(None, {"x": second})[0].ctypes.data
    (last,) = session.run(None, {"x": third})
    del session
    last *= 2
    assert (set(view), set(last), last.ctypes.data, address % 64) == ({-1}, {-6}, address, 0)


def test_any_layout_of_an_input_gives_the_same(session):
    misaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 2)
    read_only = np.frombuffer(X.tobytes(), np.float32).reshape(2, 2)
    strided, backwards = X.repeat(2, axis=1)[:, ::2], X[::-1].copy()[::-1]
    for x in (np.asfortranarray(X), strided, backwards, misaligned, read_only, X.astype(">f4"), X.tolist()):
        np.testing.assert_array_equal(session.run(["y"], {"x": x}), [Y])


def test_a_contiguous_input_is_not_copied():
    session = kiln.InferenceSession(binary("m (float[n] x) => (y) { y = ReduceMax (x) }"))
    x = np.arange(1 << 20, dtype=np.float32)
    peaks = []
    for view in (x, x[::-1]):
        tracemalloc.start()
        assert session.run(None, {"x": view})[0] == x[-1]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[0] < x.nbytes // 100 < x.nbytes <= peaks[1]


@pytest.mark.parametrize(
    ("names", "feeds", "message"),
    [
        (None, {}, 'input "x" is missing'),
        (None, {"x": None}, 'input "x" is missing'),
        (None, {"x": X, "z": X}, r'no input "z"; its inputs are \["x"\]'),
        (["z"], {"x": X}, r'no output "z"; its outputs are \["y", "product"\]'),
        (None, {"x": X.astype(float)}, 'input "x" must hold float32 elements, not float64'),
        (None, {"x": [["1", "2"]]}, 'input "x" must hold float32 elements'),
        (None, {"x": [[1, 2], [3]]}, 'input "x" is not an array of float32'),
        (None, {"x": X[0]}, "its rank is 1"),
        (None, {"x": X[:, :1]}, "axis 1 has size 1, not 2"),
        (None, {"x": np.zeros([1] * 17, np.float32)}, "more than 16 axes"),
    ],
)
def test_bad_arguments_are_named_and_harm_nothing(session, names, feeds, message):
    with pytest.raises(kiln.InvalidArgument, match=message):
        session.run(names, feeds)
    np.testing.assert_array_equal(session.run(["y"], {"x": X}), [Y])


def test_indices_are_neither_rounded_nor_wrapped_nor_out_of_range():
    session = kiln.InferenceSession(binary("m (int32 i) => (y) <float[2] t = {5, 6}> { y = Gather (t, i) }"))
    assert [session.run(None, {"i": i})[0] for i in (0, np.int32(1))] == [5, 6]
    for i, message in [(0.5, "must hold int32"), (2**32, "out of bounds"), (2, "out of range")]:
        with pytest.raises(kiln.InvalidArgument, match=message):
            session.run(None, {"i": i})


@pytest.mark.parametrize("dtype", [np.bool_, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.int4])
def test_narrow_types_keep_their_values(dtype):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model = parse(f"m (float[3] x) => (wide, same) {{ wide = Cast <to = 1> (x) same = Cast <to = {code}> (wide) }}")
    model.graph.input[0].type.tensor_type.elem_type = code
    x = np.array([-3, 0, 2]).astype(dtype)
    wide, same = kiln.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_array_equal(wide, x.astype(np.float32), strict=True)
    np.testing.assert_array_equal(same, x, strict=True)


def test_sequences_are_lists_and_an_empty_optional_is_none():
    graph = """m (seq(float[?]) items, float[2] last, optional(float[2]) extra) => (all, has, same) {
        all = SequenceInsert (items, last)
        has = OptionalHasElement (extra)
        same = Identity (extra)
    }"""
    session = kiln.InferenceSession(binary(graph))
    assert [each.type for each in session.get_inputs()][::2] == ["seq(tensor(float))", "optional(tensor(float))"]
    items, has, same = session.run(None, {"items": [X[0, :1], X[:, 1]], "last": X[0]})
    assert ([item.tolist() for item in items], has, same) == ([[1], [1, -1], [1, 1]], False, None)
    assert session.run(["same"], {"items": [], "last": X[0], "extra": X[1]})[0].tolist() == [1, -1]


@pytest.mark.parametrize(
    ("key", "classifier", "zip_map", "classes"),
    [
        ("string", 'classlabels_strings = ["1", "é"]', 'classlabels_strings = ["1", "é"]', ["1", "é"]),
        ("int64", "classlabels_ints = [1, -7]", "classlabels_int64s = [1, -7]", [1, -7]),
    ],
)
def test_classifiers_give_labels_and_dicts(key, classifier, zip_map, classes):
    graph = f"""m (float[n, 2] x) => ({key}[n] label, seq(map({key}, float[])) shares) {{
        label, scores = ai.onnx.ml.LinearClassifier <coefficients = [2.0, 0.0, 0.0, 3.0], {classifier}> (x)
        shares = ai.onnx.ml.ZipMap <{zip_map}> (scores)
    }}"""
    session = kiln.InferenceSession(binary(graph))
    assert [each.type for each in session.get_outputs()] == [f"tensor({key})", f"seq(map({key},tensor(float)))"]
    labels, shares = session.run(None, {"x": X})
    np.testing.assert_array_equal(labels, np.array(classes[::-1], object if key == "string" else np.int64), strict=True)
    assert shares == [{classes[0]: 2, classes[1]: 3}, {classes[0]: 2, classes[1]: -3}]
