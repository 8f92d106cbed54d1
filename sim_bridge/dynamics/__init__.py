"""Vehicle types, kinematics along a path, and body geometry."""
