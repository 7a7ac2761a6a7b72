"""Sessions that keep some outputs as inputs of their next run."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ._engines import Settings
from ._source import Shapes, Source, count


class StatefulSession:
    """A model, compiled for this CPU, with one state such as a key/value cache. It serves one call at a time."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        state: Mapping[str, str],
        *,
        threads: int = 0,
        shapes: Shapes | None = None,
        precision: str = "f32",
    ) -> None:
        """Compiles a model, or finds it in the cache. Inputs that have an initializer become constants.

        `state` gives the output that feeds each input, as for `kiln compile --state`: a `*` stands for the same text in
        both names. The other arguments are as for `InferenceSession`.
        """
        settings = Settings(count("threads", threads), precision, [f"{name}={state[name]}" for name in state])
        model = Source.of(path_or_bytes, shapes or {}, {}).load().frozen()
        self._engine, _ = settings.engine(model, model.digest())

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """As `InferenceSession.run`, without the state's inputs and outputs. A run that fails leaves the state."""
        return self._engine.run(output_names, input_feed)

    def reset(self) -> None:
        """Takes the state back to its start."""
        self._engine.reset()

    def truncate(self, length: int) -> None:
        """Keeps only the first `length` entries of a state that all grows in place."""
        self._engine.truncate(count("length", length))
