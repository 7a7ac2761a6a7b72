"""onnxruntime's options, so that a program that sets them runs unchanged."""

import enum
import warnings
from collections.abc import Sequence
from typing import Any

Provider = str | tuple[str, dict[Any, Any]]

CPU = "CPUExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    """Has no effect: kiln always optimises."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Has no effect: kernels run one after another, each on all threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Only the number of threads and the sizes of dims have an effect. The rest tunes onnxruntime's own workings."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def __init__(self) -> None:
        self.dims: dict[str, int] = {}
        self._entries: dict[str, str] = {}

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes the size of a named dim, if the model has it."""
        self.dims[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


class RunOptions:
    """Has no effect: kiln logs nothing."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""


def get_available_providers() -> list[str]:
    """Sessions run on the CPU."""
    return [CPU]


def get_device() -> str:
    """Sessions run on the CPU."""
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: kiln logs nothing."""


def warn_of_other_providers(providers: Sequence[Provider]) -> None:
    """Like onnxruntime, kiln goes on without a provider that it lacks."""
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers]
    if others := [name for name in names if name != CPU]:
        warnings.warn(f"kiln runs on the CPU, and ignores {', '.join(others)}", stacklevel=3)
