extends: pcma/intersection/pcmappo_directpref_vector
description: PCMAPPO with a learned preference shift
MARL:
  pcmappo:
    pref_mode: internalpref
