"""An action filter that limits every vehicle's speed near the junction.

python scripts/run.py --profile examples/speed_cap.yaml
"""

import numpy as np
from pydantic import Field

from opencda_marl.api.filters import ACTION_FILTERS, ActionFilterEntry
from sim_bridge.arrays import Floats, Records
from sim_bridge.filters.base import ActionFilter
from sim_bridge.settings import Settings


class SpeedCapSettings(Settings):
    max_speed_mps: float = Field(8.0, gt=0, description="Speed limit near the junction")
    range_m: float = Field(30.0, gt=0, description="Distance from the stop line, on either side")


class SpeedCap(ActionFilter):
    def filter_speeds(self, vehicles: Records, target_speeds_mps: Floats) -> Floats:
        stop_lines_m = self.roads.tables.junction_start_m[vehicles["path"]]
        is_near = np.abs(vehicles["distance_m"] - stop_lines_m) < self.settings.range_m
        capped_mps = np.minimum(target_speeds_mps, self.settings.max_speed_mps)
        return np.where(is_near, capped_mps, target_speeds_mps)


ACTION_FILTERS.register("speed_cap", ActionFilterEntry(SpeedCap, SpeedCapSettings))
