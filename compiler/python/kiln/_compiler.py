"""Runs the compiler.

It is a process of its own, so that LLVM's memory and threads end with it and never meet those of another LLVM, such
as numba's, and so that Ctrl-C stops it.
"""

import itertools
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ._errors import Error, InvalidArgument, ModelError
from ._native import Model

TOOLS = Path(__file__).parent / "bin"
COMMAND = TOOLS / "kiln"
LIBRARY = "libmodel.so"

_SOURCE = "model.onnx"
_EXCEPTIONS = {1: ModelError, 2: InvalidArgument}
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "flags", "CPU implementer", "CPU part", "Features")


def environment() -> dict[str, str]:
    """This process's, with the wheel's linker first on the path."""
    return {**os.environ, "PATH": os.pathsep.join([str(TOOLS), *os.get_exec_path()])}


def identity() -> list[object]:
    """What decides a library's code, beside the model and the options: this build of the compiler, and this CPU."""
    try:
        build = COMMAND.stat()
    except FileNotFoundError:
        raise Error(f"{COMMAND} is missing; install the wheel that `make wheel` builds") from None
    with open("/proc/cpuinfo") as cpus:
        first_cpu = itertools.takewhile(str.strip, cpus)
        return [build.st_size, build.st_mtime_ns, *(line for line in first_cpu if line.startswith(_CPU_FIELDS))]


def compile_into(folder: Path, model: Model, options: Sequence[str]) -> None:
    """Writes `LIBRARY` into an empty folder."""
    model.save(folder / _SOURCE)
    sources = list(folder.iterdir())
    done = subprocess.run(
        [COMMAND, "compile", _SOURCE, "-o", LIBRARY, *options],
        cwd=folder,
        env=environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode != 0:
        message = done.stderr.strip().removeprefix("× ").removeprefix(f"{_SOURCE}: ")
        raise _EXCEPTIONS.get(done.returncode, Error)(message or f"the compiler ended with status {done.returncode}")
    for source in sources:
        source.unlink()
