extends: direct_scalar.yaml
MARL:
  reward_mode: objective_vector
  pcmasac:
    critic_mode: vector
