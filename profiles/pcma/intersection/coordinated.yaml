extends: pcma/intersection/pcmasac_directpref_vector
description: PPO at 7,200 veh/h, in which an entering vehicle learns which neighbour to ask to yield
scenario:
  demand_vph: 7200
agents:
  precedence: learned
MARL:
  algorithm: ippo
  reward_mode: scalarised
  reward_aggregation: team_mean
  observation: negotiation
  context_encoder: pooling
  preference:
    profile: balanced
  # Delay is charged at the decision that causes it, and not at the end of the trip.
  reward_weights:
    success: 0
    progress: 0
    step_penalty: 0
    time_loss: -40
    early_time_loss: -20 # Without it, vehicles brake hard at once and block the entry.
    collision: -5000
  objectives:
    efficiency: [time_loss, early_time_loss]
  ippo:
    hidden_dim: 64
    lstm_hidden_dim: 32
    entropy_coef: 0
training:
  decisions: 20_000_000
  worlds: 16
  first_demand_share: 0.4
  full_demand_from: 0.06
  validations: 2
  validation_episodes: 64
