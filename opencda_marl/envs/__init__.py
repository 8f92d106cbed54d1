"""PettingZoo environments over the same bridge that the built-in learners train on."""

from opencda_marl.envs.parallel import TrafficEnv, parallel_env
from opencda_marl.envs.slots import FixedSlots

__all__ = ["FixedSlots", "TrafficEnv", "parallel_env"]
