extends: momarl/intersection/learn_path_pcmappo
description: momarl/intersection/learn_path_pcmappo with the backend set explicitly to SUMO
backend: sumo
