"""The `kiln` command that the wheel carries."""

import os
import sys

from ._compiler import COMMAND, environment


def main() -> None:
    os.execve(COMMAND, ["kiln", *sys.argv[1:]], environment())


if __name__ == "__main__":
    main()
