"""kiln as an `onnx.backend`. It needs the `onnx` package.

outputs = kiln.backend.prepare(onnx.load("model.onnx")).run([x])
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from ._errors import InvalidArgument
from ._session import InferenceSession


class KilnRep(BackendRep):
    """A model that is ready to run."""

    def __init__(self, session: InferenceSession, inputs: list[str]) -> None:
        self._session = session
        self._inputs = inputs
        self._required = [each.name for each in session.get_inputs()]
        self._outputs = namedtupledict("Outputs", [each.name for each in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Runs on inputs by name, on a list of all of them or of those without an initializer, or on a lone array."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = self._inputs if len(values) == len(self._inputs) else self._required
            if len(values) != len(names):
                raise InvalidArgument(f"the model has {len(names)} inputs, but {len(values)} were given")
            inputs = dict(zip(names, values, strict=True))
        return self._outputs(*self._session.run(None, inputs))


class KilnBackend(Backend):
    """Compiles models for the CPU. Keyword arguments are those of `InferenceSession`; others are ignored."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> KilnRep:
        if not cls.supports_device(device):
            raise InvalidArgument(f"kiln runs on the CPU, not on {device}")
        options = {key: kwargs[key] for key in ("threads", "shapes", "precision") if key in kwargs}
        session = InferenceSession(model.SerializeToString(), **options)
        fed = {each.name for each in session.get_inputs() + session.get_overridable_initializers()}
        return KilnRep(session, [each.name for each in model.graph.input if each.name in fed])

    @classmethod
    def run_model(cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node on arrays. Its opset is `opset_version`, or else the newest in which its operator changed."""
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = kwargs.get("opset_version") or onnx.defs.get_schema(node.op_type, node.domain).since_version
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], node.op_type, declared, outputs),
            opset_imports=[onnx.helper.make_opsetid(node.domain, version)],
        )
        return cls.run_model(model, arrays, device, **kwargs)


is_compatible = KilnBackend.is_compatible
prepare = KilnBackend.prepare
run_model = run = KilnBackend.run_model
run_node = KilnBackend.run_node
supports_device = KilnBackend.supports_device
