"""Times the decoding steps of a compiled language model as llama-bench does: on arbitrary tokens, with no sampling."""

import argparse
import time
from pathlib import Path

from decoder import Decoder

STEPS = 32
REPETITIONS = 5
# A prompt goes in pieces of this many tokens, so that its scores stay small.
PIECE = 256


def tokens_per_second(decoder: Decoder, depth: int) -> float:
    """The rate of some steps that follow the first `depth` tokens of the cache."""
    decoder.truncate(depth)
    start = time.perf_counter()
    for token in range(STEPS):
        decoder.run([token])
    return STEPS / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("depths", type=int, nargs="+", help="how many tokens the cache holds beforehand")
    parser.add_argument("--threads", type=int, default=0, help="0 is one for each core")
    arguments = parser.parse_args()

    decoder, longest = Decoder(arguments.library, arguments.threads), max(arguments.depths)
    for first in range(0, longest + STEPS, PIECE):
        decoder.run(range(first, min(first + PIECE, longest + STEPS)))
    for depth in sorted(arguments.depths, reverse=True):
        rate = max(tokens_per_second(decoder, depth) for _ in range(REPETITIONS))
        print(f"{rate:.1f} tokens/s after {depth}")


if __name__ == "__main__":
    main()
