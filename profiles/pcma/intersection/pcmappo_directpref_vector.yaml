extends: pcma/intersection/pcmasac_directpref_vector
description: PCMAPPO with direct preference conditioning and a per-objective value head
MARL:
  algorithm: pcmappo
  pcmappo:
    pref_mode: direct
    critic_mode: vector
