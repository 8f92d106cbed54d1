extends: momarl/intersection/speed_only_pcmappo
description: PCMAPPO with per-vehicle preferences; the policy selects the path
agents:
  path_action: learn_path
