"""How often `infer --reid` names people rightly, wrongly or not at all, on a data set's test crops.

python benchmarks/reid_naming.py MODEL DATA_ROOT

Each of 50 draws puts some people into a gallery, with three photos from one camera, and leaves as
many out. All are then asked for with one photo from another camera. The model's threshold should
come from other people than these.
"""

import random
import sys
from collections import Counter, defaultdict
from pathlib import Path

from acshift_mm.deploy.opening import open_reid
from acshift_mm.deploy.reid.gallery import Gallery
from acshift_mm.messages import table
from acshift_mm.tasks.reid.folders import read_splits
from acshift_mm.tasks.reid.strangers import for_gallery

model, validated = open_reid(sys.argv[1], None)
splits = read_splits(Path(sys.argv[2]), "detected", training=False)
crops = list(dict.fromkeys(splits.query + splits.gallery))
views = defaultdict(lambda: defaultdict(list))
for crop, embedding in zip(crops, model([crop.name for crop in crops]), strict=True):
    views[str(crop.identity)][crop.camera].append(embedding)
people, draw = [name for name in views if len(views[name]) > 1], random.Random(0)

rows = [["Gallery", "Threshold", "Known: right", "wrong", "unnamed", "Strangers: named"]]
for size in (5, 20, len(people) // 2):
    counts = {"validation's alone": Counter(), "default": Counter()}
    for _ in range(50):
        chosen, photos, names, asked = draw.sample(people, 2 * size), [], [], []
        for place, name in enumerate(chosen):
            first, second = draw.sample(list(views[name].values()), 2)
            asked.append(draw.choice(second))
            if place < size:
                photos += (known := draw.sample(first, min(len(first), 3)))
                names += [name] * len(known)
        gallery = Gallery(photos, names)
        limits = for_gallery(validated, len(names)), gallery.max_distance(validated)
        for name, (nearest, distance) in zip(chosen, gallery.nearest(asked), strict=True):
            for count, limit in zip(counts.values(), limits, strict=True):
                given = "right" if nearest == name else "wrong"
                count[name in names, given if distance < limit else "unnamed"] += 1
    keys = (True, "right"), (True, "wrong"), (True, "unnamed"), (False, "wrong")
    for kind, count in counts.items():
        rows.append([f"{size} people", kind, *(f"{count[key] / 50 / size:.3f}" for key in keys)])
print(table(rows))
