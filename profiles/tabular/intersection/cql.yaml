extends: tabular/intersection/iql
description: Centralised Q-learning (CQL) at a single-lane junction, one Q-table for all approaches
MARL:
  algorithm: cql
