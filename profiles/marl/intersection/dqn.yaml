extends: pcma/intersection/pcmasac_directpref_vector
description: DQN with shared weights on per-vehicle rewards, without the preference mechanism
MARL:
  algorithm: dqn
  reward_mode: scalarised
