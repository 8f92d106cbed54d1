extends: momarl/intersection/speed_only_pcmappo
description: momarl/intersection/speed_only_pcmappo with the backend set explicitly to SUMO
backend: sumo
