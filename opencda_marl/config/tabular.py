"""The settings of the tabular learners, and of the grid task `pursuit`."""

from typing import Annotated, Literal

from pydantic import Field, model_validator
from typing_extensions import Self

from opencda_marl.config.learners import BaseLearnerSettings
from sim_bridge.settings import Count, Fraction, Settings

TeamAlgorithm = Literal["iql", "cql"]
GridCell = Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=2, max_length=2)]


class TabularSettings(BaseLearnerSettings):
    episodes: Count = Field(5000, ge=1, description="Training budget, in episodes")
    alpha: float = Field(0.1, gt=0, le=1, description="Learning rate of the Q-table update")
    gamma: Fraction = Field(0.99, description="Discount factor per step")
    epsilon: Fraction = Field(
        1.0, description="Initial probability that an agent takes a random action in training"
    )
    epsilon_decay: Fraction = Field(
        0.995, description="Factor by which `epsilon` is multiplied after each episode"
    )
    min_epsilon: Fraction = Field(0.05, description="Lower bound of the decayed `epsilon`")
    action_rule: Literal["marginal", "joint_argmax"] = Field(
        "marginal",
        description="How agents that share a Q-table select actions: each maximises its mean over "
        "the others' actions, or all take the best joint action",
    )


class MixedSettings(TabularSettings):
    team_algos: list[TeamAlgorithm] = Field(
        ["cql", "iql"],
        min_length=1,
        description="Algorithm of each team, in team order: `iql` (one Q-table per agent) or `cql` "
        "(one per team)",
    )
    predator_algo: TeamAlgorithm | None = Field(
        None, description="Algorithm of the predators in `pursuit`; overrides `team_algos`"
    )
    prey_algo: TeamAlgorithm | None = Field(
        None, description="Algorithm of the prey in `pursuit`; overrides `team_algos`"
    )


class PursuitSettings(Settings):
    size: int = Field(7, ge=2, le=100, description="Side length of the square grid, in cells")
    obstacles: list[GridCell] = Field(
        [[2, 2], [4, 4]], description="Blocked cells, each as `[x, y]`"
    )
    predators: int = Field(2, ge=1, le=100, description="Number of predators")
    prey: int = Field(2, ge=1, le=100, description="Number of prey")
    sight: int = Field(
        1,
        ge=1,
        le=100,
        description="An agent observes the offset to its nearest opponent, clipped to this many "
        "cells on each axis",
    )
    max_steps: int = Field(
        50, ge=1, le=100_000, description="Number of steps after which an episode is truncated"
    )
    random_teams: list[Literal["predators", "prey"]] = Field(
        [], description="Teams that move at random and are not trained: `predators`, `prey` or both"
    )

    @model_validator(mode="after")
    def _check_grid_size(self) -> Self:
        for cell in self.obstacles:
            if max(cell) >= self.size:
                raise ValueError(f"obstacles has {cell}, outside a grid of size {self.size}")
        free_cell_count = self.size**2 - len({tuple(cell) for cell in self.obstacles})
        agent_count = self.predators + self.prey
        if free_cell_count < agent_count:
            raise ValueError(
                f"predators + prey is {agent_count}, but the grid has {free_cell_count} free cells"
            )
        return self
