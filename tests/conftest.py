import os
from contextlib import closing

import pytest

from opencda_marl.learners.process_setup import configure_torch_process
from opencda_marl.rollout.assembly import build_task
from sim_bridge.backends.sumo.backend import SumoBackend
from tests.carla_stand_in.process import StandInProcess
from tests.stored_runs import extract_archive
from tests.support import load_flagship


@pytest.fixture(scope="session", autouse=True)
def _isolated_cache(tmp_path_factory):
    os.environ["PCMA_TRAFFIC_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    configure_torch_process()


@pytest.fixture(scope="session")
def task():
    return build_task(load_flagship())


@pytest.fixture(scope="session")
def roads(task):
    return task.roads


@pytest.fixture
def backend(roads):
    with closing(SumoBackend(roads)) as sumo_backend:
        yield sumo_backend


def pytest_addoption(parser):
    parser.addoption("--carla", metavar="HOST:PORT", help="test on this real CARLA server")


@pytest.fixture
def stand_in():
    """The CARLA stand-in process, for tests that inject faults or inspect its state."""
    pytest.importorskip("carla")
    with closing(StandInProcess()) as process:
        yield process


@pytest.fixture
def server(request):
    """The address given with `--carla`, or else that of a stand-in."""
    return request.config.getoption("--carla") or request.getfixturevalue("stand_in").address


@pytest.fixture
def version_1_directory(tmp_path):
    """A writable copy of the results that `golden/write_archive.py` stored in format version 1."""
    return extract_archive("version_1", tmp_path)
