import sys

import pytest

from acshift_mm.compat.frame_stack import in_one_chunk


@pytest.mark.skipif(sys.version_info < (3, 11), reason="frames are on the heap")
def test_deep_calls_do_not_map_their_frames_anew():
    resource = pytest.importorskip("resource")

    def depth(left):
        return 1 + depth(left - 1) if left else 0

    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    assert in_one_chunk(lambda: sum(depth(500) for _ in range(1000))) == 500_000
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 1000
