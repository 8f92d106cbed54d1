extends: baselines/intersection/vanilla
description: Smoke test, not a benchmark, of the vanilla driver on one recorded episode
scenario:
  replay: ../../../scenarios/recordings/intersection.csv
