"""A plug-in that registers one part of each kind. `comfort.yaml` beside it uses them all.

python scripts/run.py --profile examples/comfort.yaml
"""

from dataclasses import replace

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from opencda_marl.api.drivers import DRIVERS
from opencda_marl.api.learners import LEARNERS
from opencda_marl.api.objectives import OBJECTIVE_PROFILES
from opencda_marl.api.observations import CONTEXT_ENCODERS, OBSERVATIONS
from opencda_marl.api.rewards import REWARD_COMPONENTS
from opencda_marl.config.learners import PcmaPpoSettings
from opencda_marl.learners.contract import Tensors, Views
from opencda_marl.learners.ppo import Ppo, Samples
from sim_bridge.arrays import Bools, Floats, Ints, Records
from sim_bridge.drivers.vanilla import Vanilla
from sim_bridge.observations import observe
from sim_bridge.rewards import Happenings
from sim_bridge.roads.roadmap import RoadMap


def harsh_braking(happened: Happenings) -> Floats:
    """Speed lost by braking harder than 3 m/s^2, in m/s."""
    return np.maximum(-happened.vehicles["accel_mps2"] - 3, 0) * happened.elapsed_s


def with_acceleration(
    vehicles: Records, roads: RoadMap, neighbours: int
) -> tuple[Floats, Floats, Ints]:
    """The standard observation, with the vehicle's own acceleration added to its state."""
    state, context, lengths = observe(vehicles, roads, neighbours)
    return np.column_stack([state, vehicles["accel_mps2"] / 4]), context, lengths


class MaxPool(nn.Module):
    """Reads the neighbours as a set, where the LSTM reads them as a sequence."""

    def __init__(self, row_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.embed = nn.Linear(row_dim, hidden_dim)

    def forward(self, context: Tensor, lengths: Tensor) -> Tensor:
        real = torch.arange(context.shape[1], device=context.device) < lengths[:, None]
        return (self.embed(context).relu() * real[:, :, None]).amax(dim=1)


class Sunday(Vanilla):
    """Drives like `vanilla`, but never above 11 m/s."""

    def target_speeds(self, vehicles: Records, own: Bools) -> Floats:
        return np.minimum(super().target_speeds(vehicles, own), 11.0)


class DecayedSettings(PcmaPpoSettings):
    weight_decay: float = Field(1e-4, ge=0, description="L2 penalty on the actor's last layer")


class DecayedPpo(Ppo):
    """PCMAPPO with one more term in its loss, and a curve for that term."""

    def speed_loss(self, views: Views, samples: Samples, metrics: Tensors) -> Tensor:
        metrics["Loss/decay"] = self.settings.weight_decay * self.policy.head.weight.square().sum()
        return super().speed_loss(views, samples, metrics) + metrics["Loss/decay"]


REWARD_COMPONENTS.register("harsh_braking", harsh_braking)
OBJECTIVE_PROFILES.register(
    "with_comfort", OBJECTIVE_PROFILES["cooperative_pref_v1"] | {"comfort": ["harsh_braking"]}
)
standard = OBSERVATIONS["standard"]
OBSERVATIONS.register(
    "with_acceleration",
    replace(standard, implementation=with_acceleration, state_features=standard.state_features + 1),
)
CONTEXT_ENCODERS.register("max_pool", MaxPool)
DRIVERS.register("sunday", Sunday)
LEARNERS.register(
    "decayed_ppo", replace(LEARNERS["pcmappo"], implementation=DecayedPpo, settings=DecayedSettings)
)
