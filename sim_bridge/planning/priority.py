"""Prioritised planning: each vehicle takes the earliest plan that avoids those before it."""

import numpy as np

from sim_bridge.arrays import Bools, Ints
from sim_bridge.planning.compilation import register_helper
from sim_bridge.planning.model import PlanningModel
from sim_bridge.planning.plans import STOP, UNCONSTRAINED, Plans, fill_plan, get_final_distance
from sim_bridge.planning.search import find_earliest_plan


@register_helper
def plan_in_order(model: PlanningModel, plans: Plans, order: Ints, is_reserved: Bools) -> bool:
    """Plan the slots of `order` around those that `is_reserved` selects, and around each other.

    Return whether all plans are free of conflict. A vehicle that has no such plan stops before its
    stop line if it can, and otherwise leaves the conflict zones as soon as possible.
    """
    is_obstacle = np.copy(is_reserved)
    is_feasible = True
    for slot in order:
        if not find_earliest_plan(model, plans, slot, UNCONSTRAINED, is_obstacle):
            is_feasible = False
            fill_plan(model, plans, slot, UNCONSTRAINED, STOP)
            if get_final_distance(plans, slot) >= model.stop_line_m[plans.records[slot]["path"]]:
                fill_plan(model, plans, slot, UNCONSTRAINED, 0.0)
        is_obstacle[slot] = True
    return is_feasible
