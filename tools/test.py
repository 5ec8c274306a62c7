#!/usr/bin/env python
"""The same as `acshift-mm test`."""

import sys

from acshift_mm.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
