extends: pcma/intersection/pcmasac_directpref_vector
description: The PCMA paper's algorithm, in which a planner chooses each vehicle's preference
MARL:
  algorithm: pcma
  reward_mode: scalarised
