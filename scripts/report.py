"""Equivalent to `pcma-traffic report`."""

import sys

from opencda_marl.cli import main

if __name__ == "__main__":
    sys.exit(main(["report", *sys.argv[1:]]))
