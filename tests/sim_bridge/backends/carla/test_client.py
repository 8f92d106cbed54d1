"""The error message for a missing CARLA client."""

import sys

import pytest

from sim_bridge.backends.carla.client import import_carla
from sim_bridge.errors import InputError


def test_missing_client_error_gives_install_hint_for_platform(monkeypatch):
    pytest.importorskip("carla")  # The first message needs a platform that has a wheel.
    monkeypatch.setitem(sys.modules, "carla", None)
    with pytest.raises(InputError, match=r"pip install -e '\.\[carla\]'"):
        import_carla()
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    with pytest.raises(InputError, match=r"no wheel for Python .* arm64"):
        import_carla()
