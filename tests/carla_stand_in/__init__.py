"""The stand-in: a fake CARLA server that implements the wire protocol of the unmodified client.

Tests against it verify the use of the client's API, but not Unreal's physics, road mesh or timing.
"""
