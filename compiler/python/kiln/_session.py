"""onnxruntime's `InferenceSession`."""

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, Protocol

from ._engines import Settings, Variants
from ._errors import ModelError
from ._native import Engine
from ._options import Provider, SessionOptions, get_available_providers, warn_of_other_providers
from ._signature import ModelMetadata, NodeArg, Port, describe
from ._source import Shapes, Source, count


class _Options(Protocol):
    """kiln's `SessionOptions`, or onnxruntime's."""

    intra_op_num_threads: int


class InferenceSession:
    """A model, compiled for this CPU. Any number of threads may run it at once, and it can be pickled."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: _Options | int | None = None,
        providers: Sequence[Provider] | Shapes | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        *,
        threads: int | None = None,
        shapes: Shapes | None = None,
        precision: str = "f32",
    ) -> None:
        """Compiles a model, or finds it in the cache.

        Args:
            path_or_bytes: A file of binary ONNX or ONNX text, or the bytes of a binary model.
            sess_options: Gives the number of threads, and the sizes of named dims. `threads` may stand here.
            providers: Any but the CPU's is ignored, with a warning. `shapes` may stand here.
            provider_options: Ignored.
            threads: The threads of each run. The default, or 0, is one for each core.
            shapes: The shapes to fix inputs to, by name. Other named dims stay open.
            precision: Which arithmetic may stand in for the model's, as for `kiln compile --precision`.
        """
        if isinstance(providers, Mapping):
            shapes = providers
        else:
            warn_of_other_providers(providers or [])
        if threads is None:
            threads = sess_options if isinstance(sess_options, int | None) else sess_options.intra_op_num_threads
        dims = sess_options.dims if isinstance(sess_options, SessionOptions) else {}
        self._start(Source.of(path_or_bytes, shapes or {}, dims), Settings(count("threads", threads or 0), precision))

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: object = None
    ) -> list[Any]:
        """Runs the model on inputs by name, and gives the outputs that are named, or all of them.

        Contiguous arrays are read where they lie, and other threads go on meanwhile. `run_options` is ignored.
        """
        if self._overridable and not self._overridable.keys().isdisjoint(input_feed):
            return self._variants.run(output_names, input_feed)
        return self._engine.run(output_names, input_feed)

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no initializer."""
        return deepcopy(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order in which `run` gives them."""
        return deepcopy(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that may be left out."""
        return deepcopy(list(self._overridable.values()))

    def get_modelmeta(self) -> ModelMetadata:
        """What the model says of itself."""
        return deepcopy(self._metadata)

    def get_providers(self) -> list[str]:
        """Only the CPU's."""
        return get_available_providers()

    def set_providers(
        self, providers: Sequence[Provider] | None = None, provider_options: Sequence[dict[Any, Any]] | None = None
    ) -> None:
        """Any but the CPU's is ignored, with a warning."""
        warn_of_other_providers(providers or [])

    def __getstate__(self) -> tuple[bytes, int, str]:
        """The model and not its library, since the machine that unpickles it may have another CPU."""
        return self._reload().to_bytes(), self._settings.threads, self._settings.precision

    def __setstate__(self, state: tuple[bytes, int, str]) -> None:
        model, threads, precision = state
        self._start(Source(model), Settings(threads, precision))

    def _start(self, source: Source, settings: Settings) -> None:
        model = source.load()
        frozen = model.frozen()
        digest = frozen.digest()
        engine: Engine | None
        ports: Sequence[Port | None]
        try:
            engine, ports = settings.engine(frozen, digest)
        except ModelError:
            if not frozen.needs_inputs():
                raise
            # Each run may have to compile it, long after its file is gone.
            source, engine, ports = Source(model.to_bytes()), None, [None] * len(model.outputs())
        self._settings = settings
        self._reload = partial(source.reload, digest)
        self._variants = Variants(model, self._reload, settings)
        self._engine = engine or self._variants
        self._inputs = [describe(each) for each in model.inputs() if not each.has_default]
        self._overridable = {each.name: describe(each) for each in model.inputs() if each.has_default}
        self._outputs = [describe(*output) for output in zip(model.outputs(), ports, strict=True)]
        self._metadata = ModelMetadata(**model.metadata())
