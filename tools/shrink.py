#!/usr/bin/env python
"""The same as `acshift-mm shrink`."""

import sys

from acshift_mm.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["shrink", *sys.argv[1:]]))
