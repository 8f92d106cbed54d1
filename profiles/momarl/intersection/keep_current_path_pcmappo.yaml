extends: momarl/intersection/speed_only_pcmappo
description: PCMAPPO with per-vehicle preferences; the path action keeps the scheduled path
agents:
  path_action: keep_current_path
