extends: direct_scalar.yaml
MARL:
  algorithm: isac
  reward_aggregation: team_mean
