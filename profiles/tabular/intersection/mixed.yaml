extends: tabular/intersection/iql
description: CQL for one preference group and IQL for the other, at a single-lane junction
MARL:
  algorithm: mixed
  mixed:
    team_algos: [cql, iql]
