"""Runs a baseline profile in the test's process."""

from contextlib import closing

from opencda_marl.config.loader import load_profile
from opencda_marl.rollout.assembly import open_simulation
from opencda_marl.rollout.episode_summary import EpisodeSummariser
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Stream
from tests.support import apply_full_throttle, run_bridge


def evaluate_baseline(name, overrides, episode_count=4, driver=apply_full_throttle):
    """Return the summary of the first validation episodes. `driver` controls learning vehicles."""
    profile = load_profile(f"baselines/intersection/{name}", overrides)
    task, traffic, backend = open_simulation(profile)
    with closing(backend):
        episodes = [traffic.generate_episode(Stream.VALIDATION, n) for n in range(episode_count)]
        return EpisodeSummariser(profile)(run_bridge(Bridge(task, backend, episodes), driver))
