description: CQL predators against IQL prey on the pursuit grid
task: pursuit
MARL:
  algorithm: mixed
  mixed:
    team_algos: [cql, iql] # Predators first, then prey.
training:
  validations: 10
