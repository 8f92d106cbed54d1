description: PCMAPPO with per-vehicle preferences and no path action
agents:
  path_action: speed_only
  preference:
    regime: conflicting # `aligned` gives all vehicles equal weights instead.
MARL:
  algorithm: pcmappo
  objective_mode: competitive_ordering_v1
  reward_mode: objective_vector
  pcmappo:
    critic_mode: vector
