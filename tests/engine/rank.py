"""Runs a script as one rank, and fails if gloo's threads outlive Python's exit handlers.

Such a thread aborts the process if it frees a tensor just then, which happens only now and then.
"""

import atexit
import os
import runpy
import sys
from pathlib import Path


def refuse_gloo_threads():
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    if "pt_gloo_runloop\n" in names:
        print("gloo's threads are still running.", file=sys.stderr, flush=True)
        os._exit(1)


if __name__ == "__main__":
    atexit.register(refuse_gloo_threads)  # The first to be registered runs last.
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
