"""Compiled libraries on disk, shared by every process of a user.

An entry is a folder that is named after all that went into it. It is renamed into place once it is whole, so reading
needs no lock. Writing takes one, so that of many processes that start together only one compiles.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import _compiler
from ._errors import Error
from ._native import Library, Model

_ENTRY = re.compile(r"[0-9a-f]{64}(\.draft)?")
_DEFAULT_MEGABYTES = 10_000


def library(model: Model, digest: str, options: Sequence[str]) -> Library:
    """The library of the model with this digest, compiled with these options now unless it was before."""
    key = hashlib.sha256(json.dumps([digest, options, *_compiler.identity()]).encode()).hexdigest()
    entry = _folder() / key
    # An entry that is absent, damaged or just now evicted is made anew.
    with contextlib.suppress(Error):
        return _open(entry)
    limit = _limit()
    try:
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _lock(entry, fcntl.LOCK_EX):
            with contextlib.suppress(Error):
                return _open(entry)
            _store(entry, model, options)
            _evict(entry.parent, limit)
            return _open(entry)
    except OSError as cause:
        raise Error(f"cannot compile into {entry.parent}: {cause}; KILN_CACHE_DIR chooses another folder") from cause


def _folder() -> Path:
    if chosen := os.environ.get("KILN_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "kiln"


def _limit() -> int:
    text = os.environ.get("KILN_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise Error(f"KILN_CACHE_MB must be a whole number, not {text!r}")
    return int(text) * 1_000_000


def _open(entry: Path) -> Library:
    opened = Library(entry / _compiler.LIBRARY)
    # The time of its last use decides when it is evicted. A cache that is only readable serves too.
    with contextlib.suppress(OSError):
        os.utime(entry)
    return opened


@contextlib.contextmanager
def _lock(entry: Path, mode: int) -> Iterator[None]:
    """A lock file can never be removed safely, so entries share a fixed number of them."""
    locks = entry.parent / "locks"
    locks.mkdir(exist_ok=True)
    with open(locks / entry.name[:2], "a") as file:
        fcntl.flock(file, mode)
        try:
            yield
        finally:
            # Closing would not release it, had another thread forked meanwhile.
            fcntl.flock(file, fcntl.LOCK_UN)


def _store(entry: Path, model: Model, options: Sequence[str]) -> None:
    draft = entry.with_suffix(".draft")
    for stale in (entry, draft):
        shutil.rmtree(stale, ignore_errors=True)
    draft.mkdir()
    try:
        _compiler.compile_into(draft, model, options)
        for path in draft.iterdir():
            with open(path, "rb") as file:
                os.fsync(file)
        draft.rename(entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _evict(folder: Path, limit: int) -> None:
    """Removes the entries that were used longest ago, past `limit` bytes, but none that is locked."""
    entries = []
    for entry in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            if _ENTRY.fullmatch(entry.name):
                entries.append((entry.stat().st_mtime_ns, sum(file.stat().st_size for file in entry.iterdir()), entry))
    total = 0
    for _, size, entry in sorted(entries, reverse=True):
        total += size
        if total > limit:
            with contextlib.suppress(BlockingIOError), _lock(entry, fcntl.LOCK_EX | fcntl.LOCK_NB):
                shutil.rmtree(entry, ignore_errors=True)
