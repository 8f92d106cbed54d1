description: Independent Q-learning (IQL) at a single-lane junction, one Q-table per approach
scenario: single_lane
MARL:
  algorithm: iql
  preference:
    profile: mild_asymmetric_split
  iql: &tabular_settings
    episodes: 1200
    alpha: 0.12
    # Reward shaping makes delay and risk immediate, so a short horizon suffices with less noise.
    gamma: 0.3
    min_epsilon: 0.25
    # With `marginal`, two vehicles on conflicting paths would both yield, and deadlock.
    action_rule: joint_argmax
  cql: *tabular_settings
  mixed: *tabular_settings
training:
  validations: 6
  validation_episodes: 30
