"""Which of the teacher's inner channels a shift block keeps, and in which groups of its shift.

A 3×3 reads each channel at nine places, and a shift at one. So a channel that matters may be kept
in several groups, in the place of one that does not.
"""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ...layers.shift import Shift, concatenate
from .ridge import penalized, pixels

_MOST_PIXELS = 16384


def _centred(x: Tensor) -> Tensor:
    rows = pixels(x)
    return rows - rows.mean(0)


def select(gram: Tensor, cross: Tensor, room: list[int]) -> Tensor:
    """Pick regression inputs by forward selection: ``room[i]`` from the i-th equal run of them."""
    gram, cross, run = gram.clone(), cross.clone(), len(gram) // len(room)
    left, free = torch.tensor(room), torch.ones(len(gram), dtype=torch.bool)
    for _ in range(sum(room)):
        gains = cross.square().sum(1) / gram.diagonal()
        best = int(gains.where(free & (left > 0).repeat_interleave(run), -1).argmax())
        free[best] = False
        left[best // run] -= 1
        shared = gram[best] / gram[best, best]
        cross.addr_(shared, cross[best].clone(), alpha=-1)
        gram.addr_(shared, gram[best].clone(), alpha=-1)
    return (~free).nonzero()[:, 0]


def choose_channels(
    shift: Shift, inputs: Tensor, targets: Tensor, shifted_after: bool
) -> tuple[Tensor, Tensor]:
    """Return the ``inputs`` channels and the ``targets`` order that a shift and a 1×1 fit best.

    With ``shifted_after``, each group of outputs has to give its targets moved the opposite way.
    """
    channels, (flat, group) = inputs.shape[1], shift.channel_moves(inputs)
    offsets = [*zip(flat[::2], flat[1::2], strict=True), (0, 0)]
    room = [group] * (len(offsets) - 1)
    room.append(channels - sum(room))
    images = max(_MOST_PIXELS // inputs[0, 0].numel(), 1)
    inputs, targets = inputs[:images], targets[:images]
    targets = targets - targets.mean((0, 2, 3), keepdim=True)

    offered = torch.cat([_centred(concatenate(inputs, move, channels)) for move in offsets], 1)
    gram, order = penalized((offered.T @ offered).cpu()), torch.arange(channels)

    def cross(rows: int, columns: int) -> Tensor:
        return (offered.T @ _centred(concatenate(targets, (-rows, -columns), channels))).cpu()

    if not shifted_after:
        return select(gram, cross(0, 0), room) % channels, order
    crosses = torch.stack([cross(*move) for move in offsets])
    kept, groups = select(gram, crosses[-1], room), torch.repeat_interleave(torch.tensor(room))
    weights = torch.linalg.solve(gram[kept][:, kept], crosses[:, kept])
    explained = (weights * crosses[:, kept]).sum(1)
    order = torch.as_tensor(linear_sum_assignment(explained[groups], maximize=True)[1])
    return select(gram, crosses[groups, :, order].T, room) % channels, order
