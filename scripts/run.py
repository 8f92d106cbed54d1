"""Equivalent to `pcma-traffic run`."""

import sys

from opencda_marl.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
