"""Runs ONNX models as native code, with onnxruntime's interface.

import kiln

session = kiln.InferenceSession("model.onnx")
outputs = session.run(None, {"x": x})
"""

import os

from . import _native
from ._errors import Error, InvalidArgument, ModelError
from ._options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from ._session import InferenceSession
from ._signature import ModelMetadata, NodeArg
from ._stateful import StatefulSession

__all__ = [
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidArgument",
    "ModelError",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "StatefulSession",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]
__version__ = _native.VERSION

os.register_at_fork(after_in_child=_native.note_fork)
