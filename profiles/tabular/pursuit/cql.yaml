description: Centralised Q-learning (CQL) on the pursuit grid, one Q-table for all agents
task: pursuit
MARL:
  algorithm: cql
training:
  validations: 10
