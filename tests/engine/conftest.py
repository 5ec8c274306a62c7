from itertools import count

import pytest
from mmengine.evaluator import Evaluator

from tests.helpers import TINY_CLASSIFIER, cli

# Three steps an epoch, with random crops and flips. One stage keeps it quick.
SMALLEST = """
model["backbone"].update(num_stages=1, out_indices=(0,), drop_path_rate=0.2)
model["head"].update(in_channels=4)
"""


@pytest.fixture(scope="module")
def classify(patterns, tmp_path_factory):
    """Runs a command on a tiny classifier. ``more`` is added to its config."""
    folder, numbers = tmp_path_factory.mktemp("configs"), count()

    def classify(work_dir, *flags, more="", command="train"):
        config = folder / str(next(numbers)) / "classifier.py"
        config.parent.mkdir()
        config.write_text(TINY_CLASSIFIER + SMALLEST + more)
        return cli(command, config, "--data-root", patterns, "--work-dir", work_dir, *flags)

    return classify


@pytest.fixture
def scripted_scores(monkeypatch):
    """Makes the validation after each epoch give these accuracies, in per cent."""

    def script(*values):
        from mmengine.logging import MessageHub

        def evaluate(self, size):
            epoch = (MessageHub.get_current_instance().get_info("iter") + 1) // 3
            return {"accuracy/top1": float(values[epoch - 1]), "epoch": 100.0 * epoch}

        monkeypatch.setattr(Evaluator, "evaluate", evaluate)

    return script
