"""Relations between vehicles: leaders, encounters, precedence and near misses."""
