import pytest

from opencda_marl.api.filters import ACTION_FILTERS
from opencda_marl.api.learners import LEARNERS
from opencda_marl.api.observations import OBSERVATIONS
from opencda_marl.config.loader import load_profile
from tests.support import ROOT


@pytest.fixture
def load_example(tmp_path):
    """Loads a copy of an example's profile, and unregisters its plug-in after the test."""
    registries = [
        (registry, dict(registry)) for registry in (ACTION_FILTERS, LEARNERS, OBSERVATIONS)
    ]

    def load_example_profile(name, overrides=None):
        for file in (ROOT / "examples").glob(f"{name}*"):
            (tmp_path / file.name).write_bytes(file.read_bytes())
        return load_profile(tmp_path / f"{name}.yaml", overrides)

    yield load_example_profile
    for registry, entries in registries:
        registry.clear()
        registry.update(entries)
