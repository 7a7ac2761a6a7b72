"""Where a session's model comes from."""

import operator
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from ._errors import InvalidArgument, ModelError
from ._native import Model

Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Source:
    """A file or its contents, and what to fix in it.

    A session keeps this and not the model, whose weights would otherwise stay in memory beside the library's.
    """

    content: Path | bytes
    shapes: dict[str, list[int]] = field(default_factory=dict)
    dims: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, path_or_bytes: str | bytes | os.PathLike[str], shapes: Shapes, dims: Mapping[str, int]) -> Self:
        """From a caller's arguments, which it checks."""
        return cls(
            path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes).absolute(),
            {name: [count(f'a size of "{name}"', size) for size in shape] for name, shape in shapes.items()},
            {name: count(f'the dim "{name}"', size) for name, size in dims.items()},
        )

    def load(self) -> Model:
        model = Model.load(self.content) if isinstance(self.content, Path) else Model.from_bytes(self.content)
        known = {size for declaration in model.inputs() for size in declaration.shape or []}
        return model.bind(list(self.shapes.items()), [dim for dim in self.dims.items() if dim[0] in known])

    def reload(self, digest: str) -> Model:
        """The model, which had this digest when it was frozen for the session."""
        model = self.load()
        if isinstance(self.content, Path) and model.frozen().digest() != digest:
            raise ModelError(f"{self.content} has changed since the session was made")
        return model


def count(what: str, value: int) -> int:
    """An argument that must be a size."""
    if not 0 <= operator.index(value) < 2**63:
        raise InvalidArgument(f"{what} cannot be {value}")
    return int(value)
