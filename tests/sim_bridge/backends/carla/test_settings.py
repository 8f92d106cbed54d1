"""Parsing of `carla.servers`."""

import pytest

from sim_bridge.backends.carla.settings import parse_server_addresses


def test_addresses_that_differ_only_in_case_are_duplicates():
    assert parse_server_addresses("a.invalid:1, a.invalid:2") == ["a.invalid:1", "a.invalid:2"]
    with pytest.raises(ValueError, match=r"A\.invalid:1 is named twice"):
        parse_server_addresses(["a.invalid:1", "A.invalid:1"])
