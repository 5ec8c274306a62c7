import pytest
import torch

from acshift_mm.backbones.resnet import PlainResNet
from acshift_mm.checkpoint.known_weights import RGB
from acshift_mm.commands.distill.crops import Crops, split_images
from acshift_mm.commands.distill.teacher import load_teacher
from tests.helpers import as_if_trained


@pytest.fixture(scope="session")
def teacher_file(shapes, tmp_path_factory):
    """A narrow ResNet-50, with the norm statistics of the drawn images."""
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("teacher") / "resnet.pth"
    net = as_if_trained(PlainResNet(50, base_channels=4)).train()
    net(next(Crops(split_images(shapes)[0], 64, 0, RGB).batches(128, "cpu", 128)))
    torch.save(net.state_dict(), path)
    return path


@pytest.fixture
def teacher(teacher_file):
    return load_teacher(str(teacher_file))


@pytest.fixture
def crops(shapes, teacher):
    return Crops(split_images(shapes)[0], 64, 0, teacher.preprocessing)
