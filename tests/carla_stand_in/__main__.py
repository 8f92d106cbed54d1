"""Starts the stand-in on the loopback interface, and prints its address and its streaming port."""

import argparse
import json
from pathlib import Path

from tests.carla_stand_in.server import StandInServer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, default=0, help="RPC port (default: any free port)")
parser.add_argument(
    "--stream-port", type=int, default=0, help="streaming port (default: any free port)"
)
parser.add_argument(
    "--build", type=json.loads, default={}, help="fields of physics.VehicleParameters, as JSON"
)
parser.add_argument("--faults", type=json.loads, default={}, help="fields of world.Faults, as JSON")
parser.add_argument("--map-file", type=Path, help="OpenDRIVE file to share with other stand-ins")
arguments = parser.parse_args()
server = StandInServer(arguments.port, arguments.stream_port, arguments.map_file)
server.handle_configure_world(arguments.build, arguments.faults)
print(f"127.0.0.1:{server.port} {server.stream_port}", flush=True)
server.run_forever()
