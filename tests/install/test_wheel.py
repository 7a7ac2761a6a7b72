"""The wheel: on a system with no toolchain, in place of onnxruntime, and on Ray."""

import json
import os
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, check_command, run
from skl2onnx import to_onnx
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

BARE_SYSTEM = ROOT / "target/bare-system"
# Every process in it ends with the first, and it has no network but its own loopback.
SANDBOX = ["unshare", "--map-root-user", "--mount", "--net", "--pid", "--kill-child", "--mount-proc"]

PROGRAM = """
import pickle, sys
import numpy as np
import {engine} as ort

options = ort.SessionOptions()
options.intra_op_num_threads = 1
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
session = ort.InferenceSession("model.onnx", options, providers=ort.get_available_providers()[-1:])
signature = [(each.name, each.type, each.shape) for each in session.get_inputs() + session.get_outputs()]
with open("{engine}.pickle", "wb") as file:
    pickle.dump((signature, *session.run(None, dict(np.load("rows.npz")))), file)
"""


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """A folder with the wheel and what it depends on."""
    folder = tmp_path_factory.mktemp("packages")
    run(sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, *ROOT.glob("target/wheels/*.whl"))
    return folder


@pytest.fixture
def python(packages, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(packages))
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path / "cache"))
    return sys.executable


def train(classifier, names, **options):
    """Writes `model.onnx` and `rows.npz`, and gives the classifier's own predictions."""
    rows, classes = load_iris(return_X_y=True)
    rows = rows.astype(np.float32)
    classifier.fit(rows, np.array(names)[classes])
    Path("model.onnx").write_bytes(to_onnx(classifier, rows[:1], options=options).SerializeToString())
    np.savez("rows.npz", X=rows)
    return classifier.predict(rows)


def test_it_needs_no_llvm_or_linker(packages, tmp_path):
    assert not [path for name in ("*LLVM*", "ld", "ld.lld*", "cc") for path in BARE_SYSTEM.glob(f"usr/**/{name}")]
    enter = """set -e
        mount --bind "$1" "$0/opt"; mount --bind . "$0/tmp"; mount --rbind /proc "$0/proc"; mount --rbind /dev "$0/dev"
        shift; exec unshare --root "$0" --wd /tmp env -i PATH=/usr/bin HOME=/tmp PYTHONPATH=/opt python3 "$@"
    """
    python = [*SANDBOX, "sh", "-c", enter, BARE_SYSTEM, packages]
    check_command([*python, "/opt/bin/kiln"], tmp_path)
    program = """if True:
        import kiln
        print(kiln.InferenceSession("layer.onnxtxt").run(None, {"x": [[1, 1]]})[0].tolist())
        print("LLVM" in open("/proc/self/maps").read())
    """
    assert run(*python, "-c", program, cwd=tmp_path) == "[[4.0, 6.0]]\nFalse\n"


def test_it_has_the_licence_of_each_package_that_it_bundles(packages):
    (info,) = packages.glob("kiln-*.dist-info")
    components = json.loads((info / "sboms/auditwheel.cdx.json").read_text())["components"]
    bundled = {component["name"] for component in components} - {"kiln"}
    notices = {path.name: path.read_text() for path in info.glob("licenses/notices/*")}
    assert bundled | {"lld-22"} <= set(re.split(r"[\s,]", notices["libraries.txt"]))
    assert "LLVM Exceptions" in notices["libraries.txt"] and "mimalloc" in notices["crates.txt"]
    assert {"LICENSE-APACHE", "LICENSE-MIT"} <= notices.keys()


def test_its_types_are_those_of_the_extension(python):
    assert "Success" in run(python, "-m", "mypy.stubtest", "kiln._native")


@pytest.mark.parametrize("names", [["setosa", "versicolor", "virginica"], [7, -1, 30]])
@pytest.mark.parametrize("classifier", [LogisticRegression(max_iter=500), RandomForestClassifier(9, random_state=0)])
def test_changing_the_import_is_the_whole_migration(python, classifier, names):
    train(classifier, names)
    results = []
    for engine in ("kiln", "onnxruntime"):
        run(*SANDBOX, python, "-c", PROGRAM.format(engine=engine))
        results.append(pickle.loads(Path(f"{engine}.pickle").read_bytes()))
    (signature, labels, shares), (expected_signature, expected_labels, expected_shares) = results
    assert signature == expected_signature
    np.testing.assert_array_equal(labels, expected_labels, strict=True)
    assert shares == [pytest.approx(row, abs=1e-5) for row in expected_shares]


def test_the_example_scores_on_a_ray_cluster(python):
    expected = train(LogisticRegression(max_iter=500), [7, -1, 30], zipmap=False)
    script = """set -e
        ip link set lo up
        ray get-auth-token --generate >/dev/null
        ray start --head --num-cpus=2 --node-ip-address=127.0.0.1 --include-dashboard=false --disable-usage-stats
        python "$0" model.onnx rows.npz scores.npz --batch-size 16
    """
    path = os.pathsep.join([str(Path(python).parent), *os.get_exec_path(), "/usr/sbin"])
    environment = {**os.environ, "PATH": path, "HOME": os.getcwd(), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    run(*SANDBOX, "sh", "-c", script, ROOT / "compiler/python/examples/score_on_ray.py", env=environment)
    np.testing.assert_array_equal(np.load("scores.npz")["label"], expected)
