"""The TensorBoard server that `--monitor` starts."""

import socket
import subprocess
import time
import urllib.parse
import urllib.request

import psutil
import pytest

from tests.support import FLAGSHIP, SHORT_RUN_OVERRIDES, build_command


def test_server_shows_traffic_on_loopback_only_and_exits_when_run_is_killed(tmp_path):
    settings = SHORT_RUN_OVERRIDES | {
        "training.decisions": 10**8,
        "training.workers": 1,
        "training.worlds": 4,
    }
    arguments = "--profile", FLAGSHIP, "--out", tmp_path, "--monitor"
    command = build_command("run.py", *arguments, settings=settings)
    direct_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        try:
            url = next(line for line in run.stdout if line.startswith("Monitor: ")).split()[1]
            deadline = time.monotonic() + 100
            while b"Traffic/now" not in direct_opener.open(f"{url}data/plugin/images/tags").read():
                assert time.monotonic() < deadline
                time.sleep(0.5)
            children = psutil.Process(run.pid).children(recursive=True)
            local_addresses = {
                connection.laddr.ip for child in children for connection in child.net_connections()
            }
        finally:
            run.kill()
    assert local_addresses == {"127.0.0.1"}
    psutil.wait_procs(children, timeout=20)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urllib.parse.urlsplit(url).port))
