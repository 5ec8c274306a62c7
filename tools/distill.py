#!/usr/bin/env python
"""The same as `acshift-mm distill`."""

import sys

from acshift_mm.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["distill", *sys.argv[1:]]))
