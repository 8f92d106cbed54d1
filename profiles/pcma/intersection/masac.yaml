extends: marl/intersection/masac
description: Smoke test, not a benchmark, of SAC on one recorded episode
scenario:
  replay: ../../../scenarios/recordings/intersection.csv
training:
  decisions: 5000
  workers: 1
  validations: 1
