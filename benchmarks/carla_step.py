"""Measures the client-side time of a CARLA step, excluding the wait for the server.

    python benchmarks/carla_step.py HOST:PORT

It drives real episodes through the bridge at full throttle, so spawns, sensors, observations,
collisions and rewards all count. The policy's network does not. Run nothing else meanwhile.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from opencda_marl.config.loader import load_profile
from opencda_marl.rollout.assembly import open_simulation
from sim_bridge.backends.carla.server import ServerConnection
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Stream

PROFILE = "pcma/intersection/pcmasac_directpref_vector"
DEMANDS_VPH = (1200, 10_500, 20_000)
_WARM_UP_DECISIONS = 50
_TIMED_DECISIONS = 250


class CallTimer:
    def __init__(self) -> None:
        self.seconds = 0.0

    def wrap_call(self, call: Callable[..., Any]) -> Callable[..., Any]:
        def run_timed(*arguments: Any) -> Any:
            start_s = time.perf_counter()
            result = call(*arguments)
            self.seconds += time.perf_counter() - start_s
            return result

        return run_timed


def measure_step(backend_name: str, address: str, demand_vph: float, waiting: CallTimer) -> str:
    settings = {
        "backend": backend_name,
        "carla.servers": address,
        "scenario.demand_vph": demand_vph,
    }
    shares = {"learning": 0.5, "sumo": 0.5} if backend_name == "cosim" else {"learning": 1.0}
    task, traffic, backend = open_simulation(
        load_profile(PROFILE, settings | {"agents.population": shares})
    )
    with closing(backend):
        bridge = Bridge(task, backend, [traffic.generate_episode(Stream.VALIDATION, 0)])
        for decision in range(_WARM_UP_DECISIONS + _TIMED_DECISIONS):
            if decision == _WARM_UP_DECISIONS:
                start_s, waiting.seconds, bridge.vehicle_seconds = time.perf_counter(), 0.0, 0.0
            bridge.step(np.ones(len(bridge.observation.ids)))
        client_s = time.perf_counter() - start_s - waiting.seconds
    steps = _TIMED_DECISIONS * task.roads.dynamics.steps_per_decision
    vehicles = bridge.vehicle_seconds / (steps * task.roads.dynamics.step_s)
    client_ms, waiting_ms = 1000 * client_s / steps, 1000 * waiting.seconds / steps
    return f"| `{backend_name}` | {vehicles:.0f} | {client_ms:.2f} | {waiting_ms:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", metavar="HOST:PORT", help="a CARLA server, or the stand-in")
    address, waiting = parser.parse_args().address, CallTimer()
    for call in ("apply_batch", "step_world"):
        setattr(ServerConnection, call, waiting.wrap_call(getattr(ServerConnection, call)))
    print("| Backend | Vehicles | Client, ms per step | Waiting, ms per step |\n|---|--:|--:|--:|")
    for backend in ("carla", "cosim"):
        for demand_vph in DEMANDS_VPH:
            print(measure_step(backend, address, demand_vph, waiting), flush=True)


if __name__ == "__main__":
    main()
