extends: pcma/intersection/pcmasac_directpref_vector
description: SAC with a local critic, on per-vehicle rewards, without the preference mechanism
MARL:
  algorithm: isac
  reward_mode: scalarised
