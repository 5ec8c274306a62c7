"""How often distilled weights, under the teacher's classifier, name the teacher's top class.

python benchmarks/distill_agreement.py IMAGES BACKBONE.pth [BACKBONE.pth ...]
"""

import sys
from pathlib import Path

import torch
from torchvision.models import ResNet50_Weights

from acshift_mm.checkpoint.read import read_checkpoint
from acshift_mm.commands.distill.teacher import load_teacher
from acshift_mm.config.stored import stored_backbone
from acshift_mm.data.image_files import images_in
from acshift_mm.data.images import read_image

# Resizes to 256 px and takes the central 224.
prepare = ResNet50_Weights.IMAGENET1K_V1.transforms()
images = torch.stack([prepare(read_image(path)) for path in images_in(Path(sys.argv[1]))])


@torch.no_grad()
def logits(backbone, classifier):
    pooled = torch.cat([backbone(batch)[-1].mean((2, 3)) for batch in images.split(16)])
    return pooled @ classifier["fc.weight"].T + classifier["fc.bias"]


wanted = {}
for source in sys.argv[2:]:
    weights = read_checkpoint(source)
    teacher = weights.record["distillation"]["teacher"]
    state = read_checkpoint(teacher).state_dict
    if teacher not in wanted:
        wanted[teacher] = logits(load_teacher(teacher).net, state).argmax(1, keepdim=True)
    hits = logits(stored_backbone(weights.backbone, weights), state).topk(5)[1] == wanted[teacher]
    first, five = hits[:, 0].float().mean(), hits.any(1).float().mean()
    print(f"{source}: first for {first:.3f} of {len(images)} images, in the top 5 for {five:.3f}")
