"""Installing with cargo: from the last commit, and from packages of the working tree."""

import json
import os
import shutil
import tarfile
from pathlib import Path

from conftest import CONSUMERS, ROOT, check_command, run


def test_installing_from_git(tmp_path):
    commit = run("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    source = ["--git", ROOT.as_uri(), "--rev", commit]
    run("cargo", "install", *source, "--locked", "--debug", "--root", tmp_path, "kiln", cwd=tmp_path)
    check_command([tmp_path / "bin/kiln"], tmp_path)


def test_packages_build_the_command_and_serve_rust_programs(tmp_path):
    members = json.loads(run("cargo", "metadata", "--no-deps", "--format-version=1", cwd=ROOT))["packages"]
    crates = {each["name"]: f"{each['name']}-{each['version']}" for each in members if each["publish"] != []}
    target = Path(os.environ["CARGO_TARGET_DIR"])
    # One build of them all stands in for cargo's check, which would build each one's dependencies again.
    run("cargo", "package", "--locked", "--allow-dirty", "--no-verify", *(f"-p{name}" for name in crates), cwd=ROOT)
    for folder in crates.values():
        with tarfile.open(target / f"package/{folder}.crate") as package:
            package.extractall(tmp_path, filter="data")
    shutil.copytree(CONSUMERS, tmp_path, dirs_exist_ok=True)
    shutil.copy(ROOT / "Cargo.lock", tmp_path)
    patches = "".join(f'{name}.path = "{folder}"\n' for name, folder in crates.items())
    (tmp_path / "Cargo.toml").write_text(
        f'[workspace]\nresolver = "3"\nmembers = {[*crates.values(), "embedded", "loader"]}\n'
        f"[profile.dev]\ndebug = false\n[patch.crates-io]\n{patches}"
    )
    run("cargo", "build", cwd=tmp_path)

    check_command([target / "debug/kiln"], tmp_path)
    assert run(target / "debug/embedded") == "all is well\n"
    assert run(target / "debug/loader", tmp_path / "liblayer.so") == "all is well\n"
