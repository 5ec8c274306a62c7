"""`shrink`, with the channels chosen by Torch-Pruning (Fang et al. 2023) as its README shows.

pip install torch-pruning
python benchmarks/shrink_with_torch_pruning.py RATIO CHECKPOINT --data-root DIR --budget 0.3 ...

It removes RATIO of each layer's channels, by their weights' magnitude. The folded norms and the
fine-tuning are `shrink`'s own. For Faster and Mask R-CNN.
"""

import sys
from copy import deepcopy
from unittest.mock import patch

import torch
import torch.nn.functional as F
import torch_pruning

from acshift_mm.backbones.pruned import use_sizes
from acshift_mm.cli.main import main
from acshift_mm.compress.shrink.prune import Pruned, Pruner

ratio, own_prune = float(sys.argv[1]), Pruner.prune
LAST_LAYERS = ("rpn_cls", "rpn_reg", "fc_cls", "fc_reg", "conv_logits")


def through_each_layer(detector, images):
    """Torch-Pruning cannot follow RoIAlign, so pooled maps stand for the RoIs."""
    maps = sum(F.adaptive_avg_pool2d(x, 14) for x in detector.extract_feat(images))
    heads = detector.roi_head
    outputs = [*detector.rpn_head.forward_single(maps), *heads.bbox_head(F.avg_pool2d(maps, 2))]
    return [*outputs, heads.mask_head(maps)] if heads.with_mask else outputs


def prune(pruner, budget):
    whole, detector = own_prune(pruner, 1.0), deepcopy(pruner.detector).cpu()
    use_sizes(detector, whole.layers)
    detector.load_state_dict(whole.weights)
    modules = dict(detector.named_modules())
    torch_pruning.pruner.BasePruner(
        detector.to(memory_format=torch.contiguous_format).requires_grad_(),
        torch.randn(1, 3, 224, 224),
        torch_pruning.importance.GroupMagnitudeImportance(p=2),
        pruning_ratio=ratio,
        round_to=8,
        ignored_layers=[each for name, each in modules.items() if name.endswith(LAST_LAYERS)],
        forward_fn=through_each_layer,
    ).step()
    layers = dict(whole.layers)
    for name in filter(layers.get, layers):
        if "extractor" in name:
            layers[name] = (0, len(detector.neck.fpn_convs[0].conv.weight))
        else:
            outputs, inputs = modules[name].weight.shape[:2]
            layers[name] = (outputs, inputs) if "upsample" in name else (inputs, outputs)
    return Pruned(detector.state_dict(), layers, budget)


with patch.object(Pruner, "prune", prune):
    sys.exit(main(["shrink", *sys.argv[2:]]))
