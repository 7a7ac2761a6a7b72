"""What a session tells of its model, in onnxruntime's terms."""

from dataclasses import dataclass
from typing import NotRequired, TypedDict

from ._native import Declaration


@dataclass
class NodeArg:
    """An input or output. An axis has a size, a name or neither; a value of unknown rank has no axes."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    """What a model says of itself."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class Port(TypedDict):
    """An input or output in a library's descriptor."""

    name: str
    dtype: str
    shape: list[int | str]
    sequence: bool
    classes: NotRequired[list[str]]


def describe(declaration: Declaration, port: Port | None = None) -> NodeArg:
    """What the model declares, completed by what the compiler inferred."""
    declared = NodeArg(declaration.name, declaration.type or "", declaration.shape or [])
    if port is None or port["sequence"] or "map(" in declared.type:
        return declared
    hints = declared.shape if len(declared.shape) == len(port["shape"]) else [None] * len(port["shape"])
    shape = [
        size if isinstance(size, int) else hint if isinstance(hint, str) else None
        for size, hint in zip(port["shape"], hints, strict=True)
    ]
    return NodeArg(declared.name, declared.type or f"tensor({port['dtype']})", shape)
