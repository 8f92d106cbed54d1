import sys
from functools import partial
from io import StringIO

import pytest

from opencda_marl.parallel.pool import WorkerPool
from sim_bridge.errors import RunError


def test_worker_memory_error_is_reported_without_traceback():
    pool = WorkerPool([partial(bytearray, 10**18)], check_stop=lambda: None)
    with pool, pytest.raises(RunError, match=r"^out of memory: an allocation failed$"):
        pool.wait_until_ready()


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs PYTHONSAFEPATH")
def test_worker_imports_nothing_from_working_directory(tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("open(__file__ + '.executed', 'w').close()\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    with WorkerPool([partial(StringIO, "ready")], check_stop=lambda: None) as pool:
        assert pool.run_call(0, StringIO.read) == "ready"
    assert not list(tmp_path.glob("*.executed"))
