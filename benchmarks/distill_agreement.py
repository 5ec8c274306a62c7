"""How often distilled weights, under the teacher's classifier, name the teacher's top class.

python benchmarks/distill_agreement.py IMAGES BACKBONE.pth [BACKBONE.pth ...]

For images in Imagenette's folders, also the accuracy among its ten classes.
"""

import sys
from pathlib import Path

import torch
from torchvision.transforms import CenterCrop, Compose, Normalize, Resize, ToTensor

from acshift_mm.checkpoint.read import read_checkpoint
from acshift_mm.compress.distill.teacher import load_teacher
from acshift_mm.data.image_files import images_in
from acshift_mm.data.images import read_image
from acshift_mm.saved.model import SavedModel

IMAGENETTE = {
    **dict(n01440764=0, n02102040=217, n02979186=482, n03000684=491, n03028079=497),
    **dict(n03394916=566, n03417042=569, n03425413=571, n03445777=574, n03888257=701),
}
paths = images_in(Path(sys.argv[1]))
labelled = all(path.parent.name in IMAGENETTE for path in paths)
normalize = Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
# Imagenette's photos are taken whole.
crop = [Resize((224, 224))] if labelled else [Resize(256), CenterCrop(224)]
prepare = Compose([*crop, ToTensor(), normalize])


@torch.no_grad()
def logits(backbone, classifier):
    batches = ([prepare(read_image(p)) for p in paths[n : n + 8]] for n in range(0, len(paths), 8))
    pooled = torch.cat([backbone(torch.stack(batch))[-1].mean((2, 3)) for batch in batches])
    return pooled @ classifier["fc.weight"].T + classifier["fc.bias"]


def among_ten(scores):
    if not labelled:
        return ""
    labels = torch.tensor([list(IMAGENETTE).index(path.parent.name) for path in paths])
    right = scores[:, list(IMAGENETTE.values())].argmax(1) == labels
    return f" Right among the ten classes: {right.float().mean():.4f}."


wanted = {}
for source in sys.argv[2:]:
    weights = SavedModel.read(source)
    teacher = weights.record.distillation["teacher"]
    state = read_checkpoint(teacher).state_dict
    if teacher not in wanted:
        scores = logits(load_teacher(teacher).net, state)
        wanted[teacher] = scores.argmax(1, keepdim=True)
        print(f"{teacher}: {len(paths)} images.{among_ten(scores)}")
    scores = logits(weights.trained_backbone(weights.backbone()), state)
    hits = scores.topk(5)[1] == wanted[teacher]
    first, five = hits[:, 0].float().mean(), hits.any(1).float().mean()
    print(f"{source}: first for {first:.3f}, in the top 5 for {five:.3f}.{among_ten(scores)}")
