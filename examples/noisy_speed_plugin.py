"""An observation model with a speed measurement error that is correlated over time.

python scripts/run.py --profile examples/noisy_speed.yaml
"""

import math
from dataclasses import replace

import numpy as np
from pydantic import Field

from opencda_marl.api.observations import OBSERVATIONS
from sim_bridge.arrays import Records
from sim_bridge.component import Clock
from sim_bridge.observations.base import ObservationArrays
from sim_bridge.observations.standard import StandardObservationModel
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.settings import Settings


class NoisySpeedSettings(Settings):
    std_mps: float = Field(0.5, ge=0, description="Standard deviation of the speed error")
    correlation_s: float = Field(2.0, gt=0, description="Time constant of its autocorrelation")


class NoisySpeedModel(StandardObservationModel):
    """Each vehicle's error is an Ornstein-Uhlenbeck process. Rewards still use the true speed."""

    def __init__(self, roads: RoadMap, clock: Clock, settings: NoisySpeedSettings) -> None:
        super().__init__(roads, clock, settings)
        # By world and vehicle id: the latest error in m/s, and the time at which it was drawn.
        self._errors: dict[int, dict[int, tuple[float, float]]] = {}

    def reset(self, world: int, rng: np.random.Generator) -> None:
        super().reset(world, rng)
        self._errors[world] = {}

    def observe(self, vehicles: Records, neighbour_count: int) -> ObservationArrays:
        keys = zip(vehicles["world"].tolist(), vehicles["id"].tolist(), strict=True)
        errors_mps = [self._update_error(world, vehicle_id) for world, vehicle_id in keys]
        measured = vehicles.copy()
        measured["speed_mps"] = np.maximum(vehicles["speed_mps"] + errors_mps, 0.0)
        return super().observe(measured, neighbour_count)

    def _update_error(self, world: int, vehicle_id: int) -> float:
        time_s = float(self.clock.times_s[world])
        error_mps, previous_time_s = self._errors[world].get(vehicle_id, (0.0, -math.inf))
        correlation = math.exp((previous_time_s - time_s) / self.settings.correlation_s)
        innovation_std_mps = self.settings.std_mps * math.sqrt(1 - correlation**2)
        error_mps = correlation * error_mps + self.rngs[world].normal(0.0, innovation_std_mps)
        self._errors[world][vehicle_id] = error_mps, time_s
        return error_mps


OBSERVATIONS.register(
    "noisy_speed",
    replace(OBSERVATIONS["standard"], implementation=NoisySpeedModel, settings=NoisySpeedSettings),
)
