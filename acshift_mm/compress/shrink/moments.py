"""What a 3×3 layer reads and gives while a detector runs."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...layers.adaptive import Spatial, convolution_of

_PIXELS_PER_CALL = 256
# Of the inputs' mean variance. Where the images do not vary, it asks for the layer's own weights.
_PENALTY = 0.01


def patches(x: Tensor, places: tuple[Tensor, ...], stride: int, dilation: int) -> Tensor:
    """Return the 3×3×C input values from which each output pixel of ``places`` is computed."""
    image, row, column = (each[:, None, None] for each in places)
    taps = dilation * torch.arange(3, device=x.device)
    padded = F.pad(x, [dilation] * 4).permute(0, 2, 3, 1)
    return padded[image, stride * row + taps[:, None], stride * column + taps].flatten(1)


class Moments:
    """Sums of a layer's inputs and outputs over sampled pixels. ``add`` is its forward hook."""

    def __init__(self, layer: Spatial) -> None:
        self.layer, self.conv = layer, convolution_of(layer)
        inputs, outputs, zeros = 9 * layer.in_channels, layer.out_channels, layer.weight.new_zeros
        self.x, self.xx = zeros(inputs), zeros(inputs, inputs)
        self.y, self.yy, self.xy = zeros(outputs), zeros(outputs), zeros(inputs, outputs)
        self.sampled = self.input_pixels = self.output_pixels = 0

    def add(self, _: Spatial, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        count, (height, width) = output[:, 0].numel(), output.shape[2:]
        self.input_pixels += inputs[0][:, 0].numel()
        self.output_pixels += count
        chosen = torch.randperm(count)[:_PIXELS_PER_CALL].to(output.device)
        places = (chosen // (height * width), chosen // width % height, chosen % width)
        x = patches(inputs[0], places, self.conv.stride[0], self.conv.dilation[0])
        y = output.permute(0, 2, 3, 1)[places]
        self.sampled += len(x)
        self.x += x.sum(0)
        self.y += y.sum(0)
        self.yy += y.square().sum(0)
        self.xx.addmm_(x.T, x)
        self.xy.addmm_(x.T, y)

    def means(self) -> tuple[Tensor, Tensor]:
        return self.x.cpu() / self.sampled, self.y.cpu() / self.sampled

    def covariances(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the patch and patch-output covariances and the output variances, penalised."""
        x, y = self.means()
        xx = (self.xx.cpu() / self.sampled).addr_(x, x, alpha=-1)
        xy = (self.xy.cpu() / self.sampled).addr_(x, y, alpha=-1)
        penalty = _PENALTY * xx.diagonal().mean().clamp(min=1e-12)
        weight = self.layer.weight.cpu().permute(2, 3, 1, 0).flatten(0, 2)
        xx.diagonal().add_(penalty)
        yy = (self.yy.cpu() / self.sampled - y.square()).clamp(min=0)
        return xx, xy + penalty * weight, yy + penalty * weight.square().sum(0)

    def dense_cost(self) -> int:
        """Return the 3×3 layer's multiply-adds over all the calls seen."""
        return self.output_pixels * self.layer.weight.numel()

    def shift_cost(self, width: int) -> int:
        before, after = self.layer.in_channels, self.layer.out_channels
        return width * (self.input_pixels * before + self.output_pixels * after)
