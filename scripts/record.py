"""Equivalent to `pcma-traffic record`."""

import sys

from opencda_marl.cli import main

if __name__ == "__main__":
    sys.exit(main(["record", *sys.argv[1:]]))
