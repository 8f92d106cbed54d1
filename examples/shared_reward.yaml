description: PPO whose reward includes those of a vehicle's neighbours and of its world
plugins: [shared_reward_plugin.py]
MARL:
  algorithm: shared_reward_ppo
training:
  decisions: 1_000_000
