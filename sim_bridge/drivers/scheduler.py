"""A driver that searches for the passing order with the least total delay.

It plans like `Reservation`, and then tries a fixed number of changes to the priority order for
each vehicle that enters. It knows only the vehicles that are on the road.
"""

import numpy as np

from sim_bridge.arrays import Bools, Floats, Records
from sim_bridge.component import Clock
from sim_bridge.drivers.base import StatefulDriver
from sim_bridge.drivers.reservation import Reservation
from sim_bridge.drivers.scheduler_settings import SchedulerSettings
from sim_bridge.planning.order_search import DRAWS_PER_STEP
from sim_bridge.roads.roadmap import RoadMap


class Scheduler(StatefulDriver):
    def __init__(self, roads: RoadMap, clock: Clock, settings: SchedulerSettings) -> None:
        super().__init__(roads, clock, settings)
        self._reservation = Reservation(roads)

    def target_speeds(self, vehicles: Records, own: Bools) -> Floats:
        worlds = vehicles["world"]
        is_new = own & (vehicles["entered_step"] == self.clock.steps[worlds])
        shape = self.settings.search_steps, DRAWS_PER_STEP
        draws = np.array([self.rngs[world].random(shape) for world in worlds[is_new].tolist()])
        step_counts = is_new * self.settings.search_steps
        return self._reservation.plan_speeds(
            vehicles, own, step_counts, draws.reshape(-1, DRAWS_PER_STEP)
        )
