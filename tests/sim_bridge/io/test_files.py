import os
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import save_file

from sim_bridge.io.files import get_cached_file, replace_atomically
from sim_bridge.roads.tiling import tile_network
from tests.networks import load_roads

CORRUPTIONS = {
    "emptied": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: content[:-4] + bytes(4),
    "not_text": lambda content: b"\xff" * len(content),
}


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("PCMA_TRAFFIC_CACHE", str(tmp_path))
    return tmp_path


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no umask")
@pytest.mark.parametrize(("umask", "expected"), [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_replaced_file_has_the_mode_of_the_umask(tmp_path, umask, expected):
    previous_umask = os.umask(umask)
    try:
        with replace_atomically(tmp_path / "tensors") as temporary_file:
            save_file({"weights": np.ones(3)}, temporary_file)
    finally:
        os.umask(previous_umask)
    assert stat.S_IMODE((tmp_path / "tensors").stat().st_mode) == expected


def test_threads_replace_one_target_without_mixing_content(tmp_path):
    barrier = threading.Barrier(3, timeout=60)

    def write_content(content):
        with replace_atomically(tmp_path / "target") as temporary_file:
            temporary_file.write_text(content)
            barrier.wait()
            assert temporary_file.read_text() == content

    with ThreadPoolExecutor(3) as executor:
        list(executor.map(write_content, ["a", "bb", "ccc"]))
    assert [file.name for file in tmp_path.iterdir()] == ["target"]
    assert (tmp_path / "target").read_text() in ("a", "bb", "ccc")


def test_failed_write_keeps_the_target_and_leaves_no_temporary_file(tmp_path):
    (tmp_path / "target").write_text("old")
    with (
        pytest.raises(OSError, match="disk full"),
        replace_atomically(tmp_path / "target") as temporary_file,
    ):
        temporary_file.write_text("new")
        raise OSError("disk full")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"target": "old"}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("pattern", ["*.txt", "*.sha256", "*"])
def test_corrupt_cache_file_is_rebuilt_once(cache_directory, corruption, pattern):
    written_files = []

    def write_file(file):
        file.write_text("expected content")
        written_files.append(file)

    get_cached_file("key", ".txt", write_file)
    for file in cache_directory.glob(pattern):
        file.write_bytes(CORRUPTIONS[corruption](file.read_bytes()))
    for _ in range(2):
        assert get_cached_file("key", ".txt", write_file).read_text() == "expected content"
    assert len(written_files) == 2


def test_roads_are_identical_after_every_cache_file_is_truncated(cache_directory):
    def load_cached_data():
        roads = load_roads()
        return roads.conflicts, tile_network(
            roads.network_file, 2, keep_right_of_way=True
        ).read_bytes()

    expected = load_cached_data()
    for file in cache_directory.iterdir():
        if file.suffix != ".sha256":
            file.write_bytes(CORRUPTIONS["truncated"](file.read_bytes()))
    np.testing.assert_equal(load_cached_data(), expected)
