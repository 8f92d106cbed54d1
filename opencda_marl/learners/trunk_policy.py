"""The base class of the built-in policies."""

from torch import Tensor

from opencda_marl.config.learners import LearnerSettings
from opencda_marl.learners.contract import Policy
from opencda_marl.learners.networks.conditioning import Trunk
from opencda_marl.learners.networks.encoder import Encoder
from opencda_marl.learners.types import Problem, Views


class TrunkPolicy(Policy):
    """An observation encoder followed by two hidden layers. A subclass adds the output layer."""

    def __init__(self, problem: Problem, settings: LearnerSettings) -> None:
        super().__init__(problem, settings)
        self.encoder = Encoder(problem, settings.lstm_hidden_dim)
        self.trunk = Trunk(self.encoder.output_dim, problem.objectives, settings, is_actor=True)

    def compute_effective_preferences(self, views: Views) -> Tensor | None:
        if self.trunk.shift is None:
            return None
        _, preferences = self.trunk(self.encoder(views), views.preferences)
        return preferences.effective
