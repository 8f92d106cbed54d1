description: Independent Q-learning (IQL) on the pursuit grid, one Q-table per agent
task: pursuit
MARL:
  algorithm: iql
training:
  validations: 10
