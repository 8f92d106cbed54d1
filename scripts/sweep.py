"""Equivalent to `pcma-traffic sweep`."""

import sys

from opencda_marl.cli import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
