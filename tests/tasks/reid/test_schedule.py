import pytest

from acshift_mm.tasks.reid.settings import Schedule


def test_the_linear_decay():
    schedule = Schedule(steps=100, warm_up=9, decay_after=0.2, final_factor=0.2, decay="linear")
    assert list(map(schedule.factor, (0, 9, 20, 60, 100))) == pytest.approx([0.1, 1, 1, 0.6, 0.2])
