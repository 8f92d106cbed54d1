"""Equivalent to `pcma-traffic evaluate`."""

import sys

from opencda_marl.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
