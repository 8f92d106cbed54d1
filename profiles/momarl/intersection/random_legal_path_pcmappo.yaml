extends: momarl/intersection/speed_only_pcmappo
description: PCMAPPO with per-vehicle preferences; the path is a random legal one
agents:
  path_action: random_legal_path
