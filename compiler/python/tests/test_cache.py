"""The cache of compiled libraries."""

import multiprocessing
import pickle

import numpy as np
import onnx
import pytest
from conftest import LAYER, X, Y, binary, parse

import kiln
from kiln import _compiler


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Counts the runs of the compiler, in forked processes too."""
    log, compile_into = tmp_path / "log", _compiler.compile_into
    log.touch()

    def logged(*arguments):
        with log.open("a") as file:
            file.write(".")
        compile_into(*arguments)

    monkeypatch.setattr(_compiler, "compile_into", logged)
    return lambda: log.stat().st_size


def check(model, expected=Y, **options):
    np.testing.assert_array_equal(kiln.InferenceSession(model, **options).run(["y"], {"x": X}), [expected])


def test_the_key_is_the_content_the_options_and_the_cpu(layer, compiles, monkeypatch):
    check(layer)
    check(layer.read_bytes(), threads=1)
    pickle.loads(pickle.dumps(kiln.InferenceSession(layer)))
    assert compiles() == 1
    check(layer, shapes={"x": [2, 2]})
    check(layer, precision="exact")
    assert compiles() == 3
    identity = _compiler.identity()
    assert any(str(line).startswith(("flags", "Features")) for line in identity)
    monkeypatch.setattr(_compiler, "identity", lambda: identity[:-1])
    check(layer)
    assert compiles() == 4


def test_external_data_is_part_of_the_content(layer):
    model = parse(LAYER)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.ones((2, 2), np.float32), "w"))
    onnx.save(model, layer, save_as_external_data=True, location="weights", size_threshold=0)
    check(layer, [[2, 2], [0, 0]])
    layer.with_name("weights").write_bytes(np.float32([1, 2, 3, 4]).tobytes())
    check(layer)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_processes_that_start_together_compile_once(layer, compiles):
    with multiprocessing.get_context("fork").Pool(4) as pool:
        pool.map(check, [layer] * 4, chunksize=1)
    assert compiles() == 1


def test_a_damaged_entry_is_compiled_again(layer, cache, compiles):
    check(layer)
    (library,) = cache.glob("*/*.so")
    library.write_bytes(library.read_bytes()[:5000])
    check(layer)
    assert compiles() == 2


def test_a_failure_leaves_nothing(cache):
    with pytest.raises(kiln.ModelError):
        kiln.InferenceSession(binary("m (float x) => (y) { y = custom.Magic (x) }"))
    assert [path.name for path in cache.iterdir()] == ["locks"]


@pytest.mark.parametrize("signal", ["INT", "KILL"])
def test_a_compiler_that_is_stopped_leaves_nothing(layer, cache, tmp_path, monkeypatch, signal):
    linker = tmp_path / "ld.lld"
    linker.write_text(f"#!/bin/sh\nkill -{signal} $PPID\n/bin/sleep 1\nexit 1")
    linker.chmod(0o755)
    monkeypatch.setattr(_compiler, "environment", lambda: {"PATH": str(tmp_path), "TMPDIR": str(cache)})
    with pytest.raises(kiln.Error):
        kiln.InferenceSession(layer)
    assert [path.name for path in cache.iterdir()] == ["locks"]


def test_only_old_entries_are_evicted_and_their_sessions_go_on(layer, cache, monkeypatch):
    old = kiln.InferenceSession(layer)
    (cache / "notes").mkdir()
    (cache / "notes" / "mine").write_text("not kiln's")
    monkeypatch.setenv("KILN_CACHE_MB", "0")
    check(layer, precision="exact")
    assert len(list(cache.glob("*/*.so"))) == 1
    assert (cache / "notes" / "mine").exists()
    np.testing.assert_array_equal(old.run(["y"], {"x": X}), [Y])


def test_a_folder_that_cannot_be_made_is_named(layer, monkeypatch):
    monkeypatch.setenv("KILN_CACHE_DIR", str(layer / "cache"))
    with pytest.raises(kiln.Error, match="layer.onnx/cache.*KILN_CACHE_DIR"):
        kiln.InferenceSession(layer)
