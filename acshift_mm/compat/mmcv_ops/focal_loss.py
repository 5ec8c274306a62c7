"""The sigmoid focal loss (Lin et al. 2017). A target equal to the class count is background."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ._precision import wide

__all__ = ["sigmoid_focal_loss_backward", "sigmoid_focal_loss_forward"]


def _loss(logits: Tensor, target: Tensor, weight: Tensor, gamma: float, alpha: float) -> Tensor:
    positive = target[:, None] == torch.arange(logits.shape[1], device=logits.device)
    margin = torch.where(positive, logits, -logits)
    # In logarithms, so that the gradient stays finite for sure predictions and gamma below 1.
    loss = -F.logsigmoid(margin) * (gamma * F.logsigmoid(-margin)).exp()
    loss = loss * torch.where(positive, alpha, 1 - alpha)
    return loss * weight[target, None] if weight.numel() else loss


def sigmoid_focal_loss_forward(
    logits: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    output.copy_(_loss(wide(logits), target, weight, gamma, alpha))


def sigmoid_focal_loss_backward(
    logits: Tensor, target: Tensor, weight: Tensor, grad: Tensor, gamma: float, alpha: float
) -> None:
    with torch.enable_grad():
        logits = wide(logits).detach().requires_grad_()
        total = _loss(logits, target, weight, gamma, alpha).sum()
    grad.copy_(torch.autograd.grad(total, logits)[0])
