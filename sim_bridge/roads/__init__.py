"""Road geometry: networks, the paths through them, and their conflict zones.

`Layout` generates or imports one junction, and finds its arms and paths. `RoadMap` combines the
layouts and vehicle types of a scenario into the arrays that the simulation reads.
"""
