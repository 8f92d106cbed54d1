"""Experience storage: rollouts and replay buffers."""
