"""A compiled decoder, through its C API. The key/value cache is in the library's context."""

import ctypes
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

KILN_FLOAT, KILN_INT64 = 1, 7


class Tensor(ctypes.Structure):
    """`kiln_tensor`"""

    _fields_ = [
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * 16),
    ]


class Decoder:
    """A context of `libdecoder.so`, which takes new tokens and gives the logits of the one after them."""

    def __init__(self, path: Path, threads: int) -> None:
        self._library = ctypes.CDLL(str(path.absolute()))
        self._library.decoder_kiln_descriptor.restype = self._library.decoder_error.restype = ctypes.c_char_p
        self._context = ctypes.c_void_p()
        self._check(self._library.decoder_create(ctypes.byref(self._context), threads))
        [logits] = json.loads(self._library.decoder_kiln_descriptor())["outputs"]
        self._logits = np.empty(logits["shape"][-1], np.float32)

    def __del__(self) -> None:
        self._library.decoder_destroy(self._context)

    def run(self, tokens: Sequence[int]) -> NDArray[np.float32]:
        """Adds tokens to the cache. The logits last until the next run."""
        ids = np.array(tokens, np.int64)
        given = Tensor(ids.ctypes.data, KILN_INT64, 2, (1, len(ids)))
        logits = Tensor(self._logits.ctypes.data, KILN_FLOAT, 3, (1, 1, len(self._logits)))
        self._check(self._library.decoder_run_tensors(self._context, ctypes.byref(given), ctypes.byref(logits)))
        return self._logits

    def greedy(self, prompt: Sequence[int]) -> Iterator[int]:
        """The likeliest token after a prompt, then after that, and so on without end."""
        self._library.decoder_reset(self._context)
        while True:
            prompt = [int(self.run(prompt).argmax())]
            yield prompt[0]

    def truncate(self, length: int) -> None:
        """Forgets all but the first tokens."""
        self._check(self._library.decoder_truncate(self._context, ctypes.c_int64(length)))

    def _check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(f"status {status}: {self._library.decoder_error(self._context).decode()}")
