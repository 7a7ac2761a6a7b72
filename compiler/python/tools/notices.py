"""Gathers the licences of all that the wheel holds: notices.py FOLDER LINKER PROGRAM...

They are kiln's own, those of the crates in its binaries, and those of the Debian packages that the linker and the
programs' libraries come from.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[3]
LICENCE_FILE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)
# auditwheel leaves these to the user's system.
SYSTEM_PACKAGES = {"libc6", "libgcc-s1", "libstdc++6", "zlib1g"}
COMMON_LICENCES = Path("/usr/share/common-licenses")

Notice = tuple[str, str]
"""What is licensed, and the text."""


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=ROOT).stdout


def crates() -> Iterator[Notice]:
    tree = ["tree", "--locked", "-p", "kiln", "-p", "kiln-python", "--edges=normal,no-proc-macro", "--prefix=none"]
    linked = {tuple(line.split()[:2]) for line in output("cargo", *tree).splitlines()}
    metadata = output("cargo", "metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple")
    for crate in json.loads(metadata)["packages"]:
        if crate["source"] and (crate["name"], f"v{crate['version']}") in linked:
            name, folder = f"{crate['name']} {crate['version']}", Path(crate["manifest_path"]).parent
            files = [path for path in sorted(folder.rglob("*")) if LICENCE_FILE.match(path.name) and path.is_file()]
            yield from ((name, path.read_text(errors="replace")) for path in files)
            if not files:
                yield name, f"Licensed under {crate['license']}. The crate has no text of it; see {crate['repository']}"


def packages(linker: str, programs: list[str]) -> Iterator[Notice]:
    libraries = set(re.findall(r"=> (/\S+)", output("ldd", linker, *programs)))
    # dpkg may know a file under /lib or under /usr/lib, which are one folder.
    patterns = ["*" + os.path.realpath(path).removeprefix("/usr") for path in [linker, *libraries]]
    owners = {line.split(":")[0] for line in output("dpkg", "--search", *patterns).splitlines()}
    for package in sorted(owners - SYSTEM_PACKAGES):
        text = Path("/usr/share/doc", package, "copyright").read_text()
        yield package, text
        for name in re.findall(rf"{COMMON_LICENCES}/([\w.-]*\w)", text):
            yield package, (COMMON_LICENCES / name).read_text()


def write(path: Path, notices: Iterator[Notice]) -> None:
    """Each text once, under the names of all that it covers."""
    covered: defaultdict[str, set[str]] = defaultdict(set)
    for name, text in notices:
        covered[text.strip()].add(name)
    path.write_text("".join(f"==> {', '.join(sorted(names))} <==\n\n{text}\n\n" for text, names in covered.items()))


def main() -> None:
    folder, linker, *programs = sys.argv[1:]
    os.makedirs(folder, exist_ok=True)
    for own in ROOT.glob("LICENSE-*"):
        shutil.copy(own, folder)
    write(Path(folder, "crates.txt"), crates())
    write(Path(folder, "libraries.txt"), packages(linker, programs))


if __name__ == "__main__":
    main()
