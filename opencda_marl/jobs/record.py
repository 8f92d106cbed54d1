"""The `record` command: writes the vehicle schedules of generated episodes to a CSV file."""

from pathlib import Path

from opencda_marl.config.schema import Profile
from opencda_marl.rollout.assembly import build_task, build_traffic
from opencda_marl.runs.directory import check_creatable
from sim_bridge.errors import InputError
from sim_bridge.traffic.recording import write_recording
from sim_bridge.traffic.scenario import load_scenario
from sim_bridge.traffic.schedule import Stream


def record_traffic(
    profile: Profile, output_file: Path, episode_count: int, stream_name: str = "evaluation"
) -> int:
    """Write the first `episode_count` episodes of a traffic stream, and return the number written.

    That number is lower if the demand comes from a file with fewer distinct episodes.
    """
    check_creatable(output_file.parent)
    if profile.scenario.mix:
        raise InputError(
            "a recording covers one junction, but scenario.mix is set; select one junction with "
            "scenario.name"
        )
    if output_file.exists():
        raise InputError(f"--out {output_file} exists already; use another file name")
    roads, demands = load_scenario(profile.scenario)
    traffic = build_traffic(profile, build_task(profile, roads).roads, demands)
    stream = Stream[stream_name.upper()]
    episode_count = traffic.resolve_episode_count(stream, episode_count, 0)
    episodes = (traffic.generate_episode(stream, number) for number in range(episode_count))
    write_recording(output_file, (episode.schedule for episode in episodes))
    return episode_count
