description: Three objectives and mixed traffic, built from a plug-in's parts
plugins: [comfort_plugin.py]
agents:
  population: {learning: 0.9, sunday: 0.1}
  preference:
    weights: [[0.6, 0.3, 0.1], [0.3, 0.3, 0.4]]
MARL:
  algorithm: decayed_ppo
  observation: with_acceleration
  context_encoder: max_pool
  objective_mode: with_comfort
  reward_weights: {harsh_braking: -10}
  reward_mode: objective_vector
  decayed_ppo:
    critic_mode: vector
training:
  decisions: 1_000_000
