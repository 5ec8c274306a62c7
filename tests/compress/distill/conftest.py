import pytest

from acshift_mm.compress.distill.teacher import load_teacher
from acshift_mm.data.crops import Crops, split_images


@pytest.fixture
def teacher(teacher_file):
    return load_teacher(str(teacher_file))


@pytest.fixture
def crops(shapes, teacher):
    return Crops(split_images(shapes)[0], 64, 0, teacher.preprocessing)
