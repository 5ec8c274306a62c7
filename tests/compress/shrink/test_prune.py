from copy import deepcopy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.registry import MODELS
from mmengine.model import BaseModel, revert_sync_batchnorm
from torch import nn

from acshift_mm import make_adaptive
from acshift_mm.backbones.pruned import use_sizes
from acshift_mm.backbones.shrunk import set_changed_layers
from acshift_mm.compress.shrink import ranking
from acshift_mm.compress.shrink.groups import Tracer, tensors_in
from acshift_mm.compress.shrink.plain import make_plain
from acshift_mm.compress.shrink.prune import Pruner
from acshift_mm.engine.costs import multiply_adds
from acshift_mm.errors import InputError
from acshift_mm.study.benchmark.steps import drawn_samples
from tests.helpers import as_if_trained, awake, relative_error


class Net(BaseModel):
    """Layers with a detector's interface. Each output counts alike in the loss."""

    def __init__(self, *layers):
        super().__init__()
        self.bbox_head = nn.Sequential(*layers)
        self.eval()

    def forward(self, inputs, mode=None):
        y = self.bbox_head(inputs)
        return dict(loss=(y * torch.randn_like(y)).sum()) if mode == "loss" else y


def batches(count=8, channels=3, side=12):
    return [dict(inputs=torch.randn(2, channels, side, side)) for _ in range(count)]


def pruned(net, budget, data, keep=()):
    result, student = Pruner(net, data, data, keep).prune(budget), deepcopy(net)
    use_sizes(student, result.layers)
    student.load_state_dict(result.weights)
    return student, result


def test_batch_norms_fold_exactly_and_acnets_global_branch_on_average():
    layers = [nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(inplace=True)]
    net, x = Net(*layers, nn.Conv2d(8, 8, 3, 1, 1), nn.GroupNorm(2, 8)), torch.randn(2, 3, 64, 64)
    as_if_trained(awake(make_adaptive(net.bbox_head)))
    plain = deepcopy(net)
    assert len(make_plain(plain, batches(side=64), ())) == 4
    assert {type(each) for each in plain.bbox_head} == {nn.Conv2d, nn.Identity, nn.ReLU}
    assert relative_error([plain(x)], [net(x)]) < 0.05
    make_plain(folded := Net(*deepcopy(layers)), batches(), ())
    torch.testing.assert_close(folded(x), Net(*layers)(x), atol=1e-5, rtol=1e-4)


def test_a_convolution_that_two_norms_share_is_not_folded():
    conv = nn.Conv2d(3, 3, 1)
    net = Net(*(nn.Sequential(conv, nn.BatchNorm2d(3)) for _ in range(2)))
    assert make_plain(net, batches(), ()) == []


def test_groups_follow_sums_and_concatenations_and_stop_at_the_unknown():
    a, b, c, d, e, last = (nn.Conv2d(n, 4, 1) for n in (3, 3, 3, 8, 4, 4))
    tracer, x = Tracer(nn.ModuleList([a, b, c, d, e, last])), torch.randn(1, 3, 2, 2)
    tracer.run(lambda: last(e(d(torch.cat([(a(x) + b(x)).relu(), c(x).sigmoid()], 1)).flip(1))))
    uses = tracer.uses()
    assert uses[a].writes == uses[b].writes and uses[d].reads == uses[a].writes + uses[c].writes
    free = [not uses[layer].writes[0].fixed for layer in (a, c, d, e, last)]
    assert free == [True, True, False, True, False]
    assert uses[a].writes[0].scalable and not uses[c].writes[0].scalable


@given(st.integers(2, 7), st.integers(1, 3), st.integers(0, 99))
def test_each_removal_is_the_cheapest_by_least_squares(channels, count, seed):
    torch.manual_seed(seed)
    mixes, weights = torch.randn(count, channels, channels), torch.randn(count, 5, channels)
    readers = [ranking.Reader(m.T @ m, w.T @ w) for m, w in zip(mixes, weights, strict=True)]

    def loss(kept):
        """Each reader's outputs, regressed on the kept channels of inputs with its covariance."""
        total = 0.0
        for reader, weight in zip(readers, weights, strict=True):
            x = torch.linalg.cholesky(ranking.with_ridge(reader.covariance).double()).T
            y = x @ weight.T.double()
            total += (y - x[:, kept] @ x[:, kept].pinverse() @ y).square().sum().item()
        return total

    order, losses = ranking.rank(readers)
    for left in range(channels, 1, -1):
        kept = order[:left].tolist()
        least = min(loss([c for c in kept if c != gone]) for gone in kept)
        assert loss(kept[:-1]) == pytest.approx(least, rel=1e-3)
        assert losses[left - 1 :].sum().item() == pytest.approx(least, rel=1e-2)


READERS = {
    "strided": lambda: [nn.Conv2d(32, 5, 3, 2)],
    "transposed": lambda: [nn.ConvTranspose2d(32, 5, 2, 2)],
    "flattened": lambda: [nn.Flatten(), nn.Linear(32 * 12 * 12, 5)],
}


@pytest.mark.parametrize("reader", READERS)
def test_channels_that_repeat_others_go_at_no_loss(reader):
    net = Net(nn.Conv2d(16, 32, 1), nn.ReLU(), *READERS[reader]())
    for tensor in net.bbox_head[0].parameters():
        tensor.data[16:] = 1.5 * tensor.data[:16]
    student, result = pruned(net, 0.7, batches(32, 16))
    assert student.bbox_head[0].out_channels == 16 and result.share <= 0.7
    x = torch.randn(2, 16, 12, 12)
    assert relative_error([student(x)], [net(x)]) < 0.03


@settings(max_examples=8)
@given(st.floats(0.3, 0.9))
def test_the_budget_holds_and_goes_where_the_loss_is(budget):
    class Branches(nn.ModuleList):
        def forward(self, x):
            return torch.cat([self[0](x), 0.01 * self[1](x)], 1)

    two = (nn.Sequential(nn.Conv2d(8, 64, 3), nn.ReLU(), nn.Conv2d(64, 8, 3)) for _ in range(2))
    student, result = pruned(Net(Branches(two)), budget, batches(4, 8))
    minded, other = (branch[0].out_channels for branch in student.bbox_head[0])
    assert budget - 0.13 < result.share <= budget and minded > other


def test_what_is_kept_stays_as_it_is():
    convs = [nn.Conv2d(3, 32, 1), nn.Conv2d(32, 32, 1), nn.Conv2d(32, 2, 1)]
    net = Net(convs[0], nn.BatchNorm2d(32), nn.ReLU(), convs[1], nn.ReLU(), convs[2])
    student, result = pruned(net, 0.1, batches(), ["bbox_head.0", "bbox_head.1"])
    assert set(result.layers) == {"bbox_head.3", "bbox_head.5"} and result.share > 0.1
    torch.testing.assert_close(student.bbox_head[:2].state_dict(), net.bbox_head[:2].state_dict())
    with pytest.raises(InputError, match="names bbox_head.9, and the model has no such"):
        use_sizes(net, {"bbox_head.9": (8, 8)})


@pytest.mark.parametrize(
    "name",
    ["retinanet_r50_fpn_1x_coco", "rtmdet_tiny_8xb32-300e_coco", "yolox_tiny_8xb8-300e_coco"],
)
def test_other_detectors_are_the_same_unpruned_and_build_from_their_sizes(name):
    pytest.importorskip("onnx")
    from tests.deploy import test_detectors, test_real_time_detectors

    images = torch.rand(2, 3, 128, 128) * 255
    if "retina" in name:
        detector = test_detectors.with_random_weights(cfg := test_detectors.narrow(name))
    else:
        cfg = test_real_time_detectors.narrow(name)
        detector = test_real_time_detectors.with_random_weights(cfg, list(images))
    data = [dict(inputs=list(images), data_samples=drawn_samples(images))]
    for sample in data[0]["data_samples"]:
        sample.gt_instances.labels %= 3
        del sample.gt_instances.masks
        sample.ignored_instances = sample.gt_instances[:0]
    pruner, x = Pruner(detector, data, data), detector.data_preprocessor(data[0])["inputs"]

    def student(budget):
        result = pruner.prune(budget)
        set_changed_layers(cfg.model, dict(layers=result.layers))
        (built := revert_sync_batchnorm(MODELS.build(cfg.model))).load_state_dict(result.weights)
        return built.eval()

    assert relative_error(tensors_in(student(1)(x)), tensors_in(detector(x))) < 1e-3
    assert multiply_adds(student(0.5), [x]) < 0.8 * multiply_adds(detector, [x])
