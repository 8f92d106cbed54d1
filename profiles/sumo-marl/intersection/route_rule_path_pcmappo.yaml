extends: momarl/intersection/rule_path_pcmappo
description: momarl/intersection/rule_path_pcmappo with the backend set explicitly to SUMO
backend: sumo
