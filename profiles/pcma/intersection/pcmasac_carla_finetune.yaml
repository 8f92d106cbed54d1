description: PCMASAC with a small budget, for fine-tuning on CARLA with --init-from and --backend
extends: pcma/intersection/pcmasac_directpref_vector
MARL:
  pcmasac:
    # Approximately the entropy temperature at the end of the parent profile's training.
    alpha: 0.0003
    learning_rate: 5e-5
    # Delays the first update: the replay buffer starts empty, and updates on few transitions
    # make the policy overly conservative.
    rollout_decisions: 12_500
    random_action_rate: 0.05
training:
  decisions: 100_000
  # Few validations with many episodes each, so that noise does not select the best checkpoint.
  validations: 2
  validation_episodes: 16
evaluation:
  vehicles: 1000
  before_training: true
  swap_preferences: false
