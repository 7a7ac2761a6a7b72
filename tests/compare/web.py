"""Time kiln's WebAssembly beside onnxruntime-web, in Node and in Chromium, and print a Markdown table.

Each FOLDER holds model.onnx and inputs.npz. Both engines get the model with its dims open, and one thread.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
LAUNCHERS = {"node": ["node"], "chromium": ["node", str(HERE / "browse.mjs"), "."]}


def prepare(folder: Path, site: Path, options: argparse.Namespace) -> None:
    """Puts into `site` all that web.mjs reads."""
    model = folder.resolve() / "model.onnx"
    subprocess.run([options.kiln, "compile", model, "-o", site / "model.wasm", "--cpu", options.cpu], check=True)
    (site / "model.onnx").symlink_to(model)
    (site / "ort").symlink_to(options.peer.resolve() / "dist")
    shutil.copy(HERE / "web.mjs", site)
    ports = []
    for position, (name, array) in enumerate(np.load(folder / "inputs.npz").items()):
        array.tofile(site / f"input{position}")
        ports.append({"name": name, "dtype": array.dtype.name, "shape": array.shape})
    (site / "inputs.json").write_text(json.dumps(ports))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", metavar="FOLDER", type=Path, nargs="+")
    parser.add_argument("--kiln", type=Path, default=Path("target/release/kiln"))
    parser.add_argument("--peer", type=Path, default=Path("target/web/node_modules/onnxruntime-web"))
    parser.add_argument("--cpu", default="simd128")
    parser.add_argument("--only", choices=LAUNCHERS, help="leave out the other place to run")
    options = parser.parse_args()

    print("| Model | In | kiln | onnxruntime-web | Speed-up | Distance |\n|---|---|--:|--:|--:|--:|")
    for folder in options.folders:
        with tempfile.TemporaryDirectory() as site:
            prepare(folder, Path(site), options)
            for place in [options.only] if options.only else LAUNCHERS:
                ours, theirs, distance = json.loads(subprocess.check_output([*LAUNCHERS[place], "web.mjs"], cwd=site))
                figures = f"{ours:.3g} | {theirs:.3g} | {theirs / ours:.2f} | {distance:.0e}"
                print(f"| {folder.name} | {place} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
