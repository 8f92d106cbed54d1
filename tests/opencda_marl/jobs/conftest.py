import os

import pytest

from tests.opencda_marl.jobs.flagship_runs import train_flagship


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """The directory of a short flagship run. Its name has spaces and glob characters."""
    run_directory = tmp_path_factory.mktemp("runs") / "a run [1]"
    result = train_flagship(run_directory, env=os.environ | {"PYTHONHASHSEED": "1"})
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("Backend: sumo\n")
    assert "Competition summary" in result.stdout
    assert not result.stderr
    return run_directory
