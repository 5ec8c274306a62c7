import torch
from mmdet.models import ResNet

from acshift_mm import ACNetResNet
from acshift_mm.engine.health import BranchShares
from tests.helpers import as_if_trained, relative_error

SIZE = dict(depth=50, base_channels=8, norm_cfg=dict(type="BN", eps=1e-12))


def rescaled(state, factor):
    """The same function, from convolutions ``factor`` times as large."""
    powers = {"running_mean": 1, "running_var": 2}
    return {
        key: value * factor ** (1 if value.dim() == 4 else powers.get(key.split(".")[-1], 0))
        for key, value in state.items()
    }


def train_new_branches(state, x):
    torch.manual_seed(1)
    model = ACNetResNet(**SIZE).eval()
    model.load_state_dict(state, strict=False)
    start = [y.detach() for y in model(x)]
    new = [p for name, p in model.named_parameters() if name not in state]
    optimizer, watch = torch.optim.Adam(new, 1e-3), BranchShares(model)
    for _ in range(8):
        optimizer.zero_grad()
        watch.arm()
        (model(x)[-1] - 1).square().mean().backward()
        optimizer.step()
    return start, watch.mean()


def test_new_branches_learn_at_one_pace_at_scales_50_times_apart():
    state, x = as_if_trained(ResNet(**SIZE)).state_dict(), torch.randn(2, 3, 64, 64)
    small_maps, small = train_new_branches(state, x)
    large_maps, large = train_new_branches(rescaled(state, 50), x)
    assert relative_error(large_maps, small_maps) < 1e-4
    for branch in ("self", "global"):
        assert small[branch] > 0.005
        assert abs(large[branch] / small[branch] - 1) < 0.05
