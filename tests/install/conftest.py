"""`make test-install` builds what these tests need, and has their builds share the checkout's target folder."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
CONSUMERS = ROOT / "tests/consumers"


def run(*command, **options):
    """The standard output of a command that must succeed."""
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def check_command(kiln, folder):
    """Compiles, runs and times a model in a folder, which is where `kiln`, a list of words, must work."""
    shutil.copy(CONSUMERS / "embedded/models/layer.onnxtxt", folder)
    np.savez(folder / "in.npz", x=np.float32([[1, 1]]))
    run(*kiln, "compile", "layer.onnxtxt", "-o", "liblayer.so", cwd=folder)
    run(*kiln, "run", "liblayer.so", "--inputs", "in.npz", "-o", "out.npz", cwd=folder)
    assert np.load(folder / "out.npz")["y"].tolist() == [[4, 6]]
    assert json.loads(run(*kiln, "bench", "liblayer.so", "--json", cwd=folder))["calls"] > 0
