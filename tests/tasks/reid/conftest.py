from importlib.util import find_spec

import pytest

from tests.helpers import cli

collect_ignore_glob = [] if find_spec("torchreid") else ["test_*.py"]


@pytest.fixture(scope="session")
def trinet(tiny_reid, people, tmp_path_factory):
    """The work directory of a tiny TriNet, with its checkpoint iter_6.pth."""
    work = tmp_path_factory.mktemp("trinet")
    assert cli("train", tiny_reid, "--data-root", people, "--work-dir", work, "--seed", 0) == 0
    return work
