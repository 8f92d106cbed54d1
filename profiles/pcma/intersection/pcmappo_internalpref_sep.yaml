extends: pcma/intersection/pcmappo_directpref_vector
description: PCMAPPO with a learned preference shift and the separation loss
MARL:
  pcmappo:
    pref_mode: internalpref_sep
