import pytest

from acshift_mm.commands.distill.crops import Crops, split_images
from acshift_mm.commands.distill.teacher import load_teacher


@pytest.fixture
def teacher(teacher_file):
    return load_teacher(str(teacher_file))


@pytest.fixture
def crops(shapes, teacher):
    return Crops(split_images(shapes)[0], 64, 0, teacher.preprocessing)
