"""Traffic demand, episode schedules, preference assignment and vehicle insertion."""
