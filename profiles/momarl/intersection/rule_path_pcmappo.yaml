extends: momarl/intersection/speed_only_pcmappo
description: PCMAPPO with per-vehicle preferences; a rule selects the least congested path
agents:
  path_action: rule_path
