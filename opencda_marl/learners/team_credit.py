"""Credits each action with its effect on the returns of the vehicles that it can affect.

The team's return is the sum of the vehicles' own returns. For any value function V, the discounted
sum of a vehicle's TD errors equals its return minus a baseline:

    sum over t of gamma^t (r_t + gamma V(s_t+1) - V(s_t))  =  return - V(s_0)

Adding other vehicles' TD errors to a reward therefore gives the same policy gradient as adding
their rewards, at full weight. The variance is far lower, because V removes the predictable part.
A TD error is credited only while its vehicle observes the acting one, so later effects count only
through V.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from opencda_marl.config.learners import LearnerSettings
from opencda_marl.learners.networks.action_effect import ActionEffect
from opencda_marl.learners.networks.encoder import Encoder
from opencda_marl.learners.networks.free_flow import FreeFlowValue
from opencda_marl.learners.networks.layers import create_mlp
from opencda_marl.learners.networks.normalisation import RunningMean
from opencda_marl.learners.optimiser import Adam
from opencda_marl.learners.returns import compute_gae, get_next_values
from opencda_marl.learners.storage.rollout import Rollout
from opencda_marl.learners.types import Problem, Views
from sim_bridge.arrays import Floats, Ints
from sim_bridge.types import NO_ROW

_HIDDEN_DIM = 64
_MINIBATCH_SIZE = 1024
_GAE_LAMBDA = 0.8
_ENTRY_VALUE_WINDOW = 2000  # In vehicles.


class TeamCredit(nn.Module):
    """Learns each vehicle's own value by objective, and computes the team term from it.

    With `denoise`, the team term is replaced by the estimated effect of the speed action on it.
    """

    def __init__(self, problem: Problem, settings: LearnerSettings, denoise: bool) -> None:
        super().__init__()
        self._problem = problem
        self._gamma = settings.gamma
        self.encoder = Encoder(problem, settings.lstm_hidden_dim)
        input_dim = self.encoder.output_dim + problem.critic_preference_dim
        network = create_mlp(input_dim, _HIDDEN_DIM, problem.objectives)
        self.hidden, self.value = network[:-1], network[-1]
        effect_dims = (_HIDDEN_DIM, problem.action_dim, problem.objectives)
        self.own_effect = ActionEffect(*effect_dims)
        self.team_effect = ActionEffect(*effect_dims) if denoise else None
        self.free_flow_value = FreeFlowValue(replace(problem, vector_rewards=True), settings)
        self.entry_value = RunningMean(problem.objectives, window=_ENTRY_VALUE_WINDOW)
        # (T, K): those of the latest rollout, without the part that the own action explains.
        self.td_errors: Floats = np.zeros((0, problem.objectives))

    def forward(self, views: Views) -> tuple[Tensor, Tensor]:
        """Return the (n, K) values, and the last hidden layer."""
        inputs = self.encoder(views)
        if self._problem.critic_preference_dim:
            inputs = torch.cat([inputs, views.preferences], dim=1)
        features = self.hidden(inputs)
        return self.free_flow_value(views) + self.value(features), features

    def process_rollout(self, rollout: Rollout, rewards: Floats, optimiser: Adam) -> Floats:
        """Return the (T, K) team terms for the vehicles' own (T, K) `rewards`, and train V."""
        source, source_rows = rollout.source, self._to_tensor(rollout.source)
        views = Views.from_observation(rollout.observations, self._problem.device)
        actions = self._to_tensor(rollout.executed_actions).float().reshape(len(source), -1)
        actions = actions.clamp(-1, 1)
        with torch.no_grad():
            value_tensor, features = self(views)
            residuals = (value_tensor - self.free_flow_value(views)).cpu().numpy()
            own_effects = self.own_effect(features[source_rows], actions)[0].cpu().numpy()
            if self.team_effect is not None:
                team_effects = self.team_effect(features[source_rows], actions)[0].cpu().numpy()
        values = value_tensor.cpu().numpy()

        errors = rewards + self._gamma * get_next_values(values, rollout.successor) - values[source]
        # The part that a vehicle's own action explains is noise for the others, so it is removed.
        self.td_errors = errors - own_effects
        team_terms = _sum_by_influencer(rollout, source, self.td_errors)[source]
        team_terms += self._compute_entry_terms(rollout, residuals)

        returns = values[source] + compute_gae(rollout, rewards, values, self._gamma, _GAE_LAMBDA)
        targets = self._to_tensor(np.stack([returns, errors, team_terms], axis=1)).float()
        self._train_networks(views.select_rows(source_rows), actions, targets, optimiser)
        return team_terms if self.team_effect is None else team_effects

    def _compute_entry_terms(self, rollout: Rollout, values: Floats) -> Floats:
        """Return (T, K): the values of the vehicles that enter in a transition, less their mean.

        A vehicle's first value contains the effect of all actions before its entry.
        """
        rows = rollout.find_entry_rows()
        if len(rows) > 0:
            self.entry_value.update_mean(torch.tensor(values[rows]))
        excess_values = values[rows] - self.entry_value.mean.cpu().numpy()
        sums = _sum_by_influencer(rollout, rows, excess_values)
        return self._gamma * get_next_values(sums, rollout.successor)

    def _train_networks(
        self, views: Views, actions: Tensor, targets: Tensor, optimiser: Adam
    ) -> None:
        """Make one pass over the (T, 3, K) `targets`: returns, TD errors and team terms."""
        order = torch.randperm(len(actions), device=actions.device)
        for rows in order.tensor_split(max(round(len(order) / _MINIBATCH_SIZE), 1)):
            returns, errors, team_terms = targets[rows].unbind(dim=1)
            values, features = self(views.select_rows(rows))
            loss = (values - returns).square().mean()
            loss = loss + self.own_effect.compute_loss(features, actions[rows], errors)
            if self.team_effect is not None:
                loss = loss + self.team_effect.compute_loss(features, actions[rows], team_terms)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self._problem.device)


def _sum_by_influencer(rollout: Rollout, rows: Ints, amounts: Floats) -> Floats:
    """Add each of the (m, K) `amounts` to the neighbours and the leader of its item of `rows`.

    Return the sums, with one row for each observation row.
    """
    observations = rollout.observations
    neighbour_rows, leader_rows = observations.neighbour_rows[rows], observations.leader_rows[rows]
    # In a merge, the leader can be a neighbour too.
    is_neighbour = (neighbour_rows == leader_rows[:, None]).any(axis=1)
    influencers = np.column_stack([neighbour_rows, np.where(is_neighbour, NO_ROW, leader_rows)])
    indices, slots = np.nonzero(influencers != NO_ROW)
    influencer_rows, row_count = influencers[indices, slots], len(observations.ids)
    sums = [np.bincount(influencer_rows, column, row_count) for column in amounts[indices].T]
    return np.column_stack(sums).astype(np.float32)
