import shutil

import pytest

from opencda_marl.config.loader import load_profile
from opencda_marl.jobs.train import run_profile

PURSUIT_OVERRIDES = {
    "MARL.iql.episodes": 6,
    "training.validations": 2,
    "training.validation_episodes": 1,
    "evaluation.episodes": 2,
    "evaluation.report": False,
}


@pytest.fixture(scope="session")
def load_pursuit_profile():
    """A loader of a profile that trains in the test process within milliseconds."""
    return lambda overrides=None: load_profile(
        "tabular/pursuit/iql", PURSUIT_OVERRIDES | (overrides or {})
    )


@pytest.fixture(scope="session")
def _pursuit_run_template(tmp_path_factory, load_pursuit_profile):
    run_directory = tmp_path_factory.mktemp("pursuit") / "run"
    run_profile(load_pursuit_profile(), run_directory)
    return run_directory


@pytest.fixture
def pursuit_run(_pursuit_run_template, tmp_path):
    """A writable copy of a finished run."""
    return shutil.copytree(_pursuit_run_template, tmp_path / "run")
