"""Finds the path of a vehicle that SUMO drives, which can change when it changes lane."""

from functools import cache

from sim_bridge.roads.roadmap import RoadMap


class PathMatcher:
    def __init__(self, roads: RoadMap) -> None:
        self.roads = roads
        self._lane_starts_m = [
            {lane.id: lane.start_m for lane in path.lanes} for path in roads.paths
        ]
        self.match_path = cache(self._match_path)

    def _match_path(
        self, previous_path: int, lane_id: str, exit_edge_id: str
    ) -> tuple[int, float] | None:
        """Return the path through `lane_id` that is most similar to `previous_path`.

        The result is the path's index and the distance along it at which the lane starts, or None
        if no path uses the lane. If the lane does not lead to `exit_edge_id`, the path has another
        exit, and applies until the vehicle changes lane again.
        """
        paths, lane_starts_m = self.roads.paths, self._lane_starts_m

        def compute_similarity(index: int) -> tuple[bool, bool, int, float]:
            path = paths[index]
            has_same_entry = path.entry == paths[previous_path].entry
            has_same_exit = path.edges[-1] == exit_edge_id
            shared_lanes = lane_starts_m[index].keys() & lane_starts_m[previous_path].keys()
            return has_same_entry, has_same_exit, len(shared_lanes), -path.lane_shift_count

        block = self.roads.block_by_path[previous_path]
        candidates = [index for index in block.paths if lane_id in lane_starts_m[index]]
        if not candidates:
            return None
        best_path = max(candidates, key=compute_similarity)
        return best_path, lane_starts_m[best_path][lane_id]
