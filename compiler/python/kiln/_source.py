"""Where a session's model comes from."""

from dataclasses import dataclass, field
from pathlib import Path

from ._errors import ModelError
from ._native import Model


@dataclass(frozen=True)
class Source:
    """A file or its contents, and what to fix in it.

    A session keeps this and not the model, whose weights would otherwise stay in memory beside the library's.
    """

    content: Path | bytes
    shapes: dict[str, list[int]] = field(default_factory=dict)
    dims: dict[str, int] = field(default_factory=dict)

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
