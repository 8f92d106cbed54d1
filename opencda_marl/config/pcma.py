"""The settings of the learner `pcma`, in the block `MARL.pcma`."""

from typing import Literal

from pydantic import Field

from opencda_marl.config.learners import MaPpoSettings
from sim_bridge.settings import NonNegative


class PcmaSettings(MaPpoSettings):
    planner_mode: Literal["learned", "random", "shared"] = Field(
        "learned",
        description="What conditions a vehicle's actor: its planner's preference, a uniformly "
        "random one, or the mean of the planned preferences in its world",
    )
    diversity_coef: NonNegative = Field(
        0.05,
        description="Coefficient of the bonus for differences between the planned preferences in "
        "a world (the paper's lambda 1)",
    )
    individual_advantage_coef: NonNegative = Field(
        0.1,
        description="Weight, in the actor's advantage, of the vehicle's own advantage under its "
        "planned preference (the paper's lambda 2)",
    )
    min_concentration: float = Field(
        1.0, ge=0.1, le=100, description="Lower bound of each Dirichlet parameter of the planner"
    )
    pref_hidden_dim: int = Field(32, ge=1, le=4096, description="Width of the preference encoder")
