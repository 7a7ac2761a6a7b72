"""Between Python's values and the dense arrays of numbers that a library takes and gives."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidArgument

Array = NDArray[Any]

# The element types that numpy or ml_dtypes names otherwise than ONNX.
_NAMES = {
    "float": "float32",
    "double": "float64",
    "float8e4m3fn": "float8_e4m3fn",
    "float8e4m3fnuz": "float8_e4m3fnuz",
    "float8e5m2": "float8_e5m2",
    "float8e5m2fnuz": "float8_e5m2fnuz",
    "float8e8m0": "float8_e8m0fnu",
    "float6e2m3": "float6_e2m3fn",
    "float6e3m2": "float6_e3m2fn",
    "float4e2m1": "float4_e2m1fn",
    "string": "object",
}
# A library extends these to a whole byte, which ml_dtypes does not.
_WIDENED = {"int4": "int8", "int2": "int8"}


def numpy_type(dtype: str) -> np.dtype[Any]:
    """The type of the caller's arrays, for one of ONNX's."""
    name = _NAMES.get(dtype, dtype)
    return np.dtype(getattr(ml_dtypes, name, name))


def storage_type(dtype: str) -> np.dtype[Any]:
    """The type of a library's arrays, for one of ONNX's."""
    return numpy_type(_WIDENED.get(dtype, dtype))


def conform(name: str, dtype: str, value: object) -> Array:
    """An input as a library reads it. An array must have the right type; lists and Python's numbers are converted."""
    expected, stored = numpy_type(dtype), storage_type(dtype)
    try:
        array = np.asarray(value)
        if hasattr(value, "dtype"):
            fits = array.dtype.newbyteorder("=") in (expected, stored)
        else:
            is_integer = expected.name.startswith(("int", "uint"))
            fits = array.size == 0 or array.dtype.kind in ("b" if dtype == "bool" else "biu" if is_integer else "biuf")
            # Converting from the lists themselves has numpy check that integers are in range.
            array = np.asarray(value, expected) if fits else array
    except (OverflowError, TypeError, ValueError) as cause:
        raise InvalidArgument(f'input "{name}" is not an array of {expected}: {cause}') from cause
    if not fits:
        raise InvalidArgument(f'input "{name}" must hold {expected} elements, not {array.dtype}')
    return np.require(array, stored, ["C_CONTIGUOUS", "ALIGNED"])


def finisher(declared: str | None, dtype: str, classes: list[str]) -> Callable[[Array], object] | None:
    """What turns a library's array into the output that the model declares, unless it is that already."""
    if classes and dtype == "float":
        keys = [int(label) for label in classes] if declared and "map(int64" in declared else classes
        return lambda scores: [dict(zip(keys, row, strict=True)) for row in scores.tolist()]
    if classes:
        labels = np.array(classes, dtype=object)
        return lambda positions: labels[positions, ...]
    if dtype in _WIDENED:
        return lambda array: array.astype(numpy_type(dtype))
    return None
