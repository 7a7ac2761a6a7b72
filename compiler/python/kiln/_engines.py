"""From a model to something that runs it."""

import json
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from . import _cache
from ._errors import InvalidArgument
from ._native import Engine, Model
from ._signature import Port
from ._values import Array, conform, finisher, storage_type

_MOST_VARIANTS = 16


@dataclass(frozen=True)
class Settings:
    """How to compile and run."""

    threads: int
    precision: str
    state: Sequence[str] = ()

    def engine(self, model: Model, digest: str) -> tuple[Engine, list[Port]]:
        """An engine for the model with this digest, and its outputs."""
        options = [f"--precision={self.precision}", *(f"--state={pair}" for pair in self.state)]
        library = _cache.library(model, digest, options)
        descriptor = json.loads(library.descriptor())
        kept = {state["output"] for state in descriptor.get("state", [])}
        declarations = [declaration for declaration in model.outputs() if declaration.name not in kept]
        inputs = [
            (storage_type(port["dtype"]), partial(conform, port["name"], port["dtype"]))
            for port in descriptor["inputs"]
        ]
        outputs = [
            (storage_type(port["dtype"]), finisher(declaration.type, port["dtype"], port.get("classes", [])))
            for declaration, port in zip(declarations, descriptor["outputs"], strict=True)
        ]
        return Engine(library, self.threads, inputs, outputs), descriptor["outputs"]


@dataclass(frozen=True)
class _Variant:
    shapes: dict[str, tuple[int, ...]]
    constants: dict[str, bytes]
    engine: Engine

    def serves(self, arrays: dict[str, Array]) -> bool:
        return self.shapes == _shapes(arrays) and all(
            arrays[name].tobytes() == value for name, value in self.constants.items()
        )


class Variants:
    """Compiles a model for the inputs of each call, where no one library can serve them all."""

    def __init__(self, model: Model, reload: Callable[[], Model], settings: Settings) -> None:
        self._dtypes = {tensor.name: tensor.dtype for tensor in model.inputs() if tensor.dtype}
        self._required = [
            tensor.name
            for tensor in model.inputs()
            if not tensor.has_default and tensor.type == f"tensor({tensor.dtype})"
        ]
        self._reload = reload
        self._settings = settings
        self._recent: deque[_Variant] = deque(maxlen=_MOST_VARIANTS)

    def run(self, names: Sequence[str] | None, feeds: Mapping[str, Any], /) -> list[Any]:
        arrays = {
            name: conform(name, dtype, feeds[name])
            for name, dtype in self._dtypes.items()
            if feeds.get(name) is not None
        }
        # The copy is for other threads, which may add a variant meanwhile.
        variant = next((each for each in self._recent.copy() if each.serves(arrays)), None) or self._add(arrays)
        rest = {name: arrays.get(name, value) for name, value in feeds.items() if name not in variant.constants}
        return variant.engine.run(names, rest)

    def _add(self, arrays: dict[str, Array]) -> _Variant:
        if missing := [name for name in self._required if name not in arrays]:
            raise InvalidArgument(f'input "{missing[0]}" is missing')
        model = self._reload().specialise(list(arrays.items()))
        fixed = arrays.keys() - {declaration.name for declaration in model.inputs()}
        engine, _ = self._settings.engine(model, model.digest())
        variant = _Variant(_shapes(arrays), {name: arrays[name].tobytes() for name in fixed}, engine)
        self._recent.appendleft(variant)
        return variant


def _shapes(arrays: dict[str, Array]) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items()}
