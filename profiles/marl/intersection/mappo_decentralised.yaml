extends: marl/intersection/mappo
description: MAPPO with the decentralised observation, which has no central plan
MARL:
  observation: decentralised
  context_encoder: pooling
  neighbours: 6
  mappo:
    hidden_dim: 64
    lstm_hidden_dim: 32
    learning_rate: 0.003
training:
  decisions: 16_000_000
  validations: 8
  # Without a reward for early braking, vehicles yield inside the junction and block each other.
  reward_shaping: {collision_course: -40, collision: -400}
