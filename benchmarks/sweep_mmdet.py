"""Build every ResNet-50 and -101 config that mmdet ships: as it is, and with each family.

python benchmarks/sweep_mmdet.py RESULTS.json

Models are built on the meta device, which allocates nothing.
"""

import argparse
import copy
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import torch
from mmengine.config import Config
from mmengine.registry import init_default_scope

from acshift_mm.backbones.family import type_name
from acshift_mm.backbones.presets import preset
from acshift_mm.config.editor import ConfigEditor
from acshift_mm.config.loading import backbone_owner, library_configs, load_config
from acshift_mm.config.swap import swap
from acshift_mm.errors import InputError

FAMILIES = ("acnet", "shift4c")


def resnet_configs() -> Iterator[Config]:
    for path in sorted(library_configs("mmdet").rglob("*.py")):
        try:
            cfg = load_config(path) if "_base_" not in path.parts else None
            backbone = backbone_owner(cfg).backbone if cfg else {}
        except InputError:
            continue
        if type_name(backbone) in ("ResNet", "ResNetV1d") and backbone.get("depth") in (50, 101):
            yield cfg


def build(cfg: Config) -> None:
    from mmdet.registry import MODELS

    try:
        with torch.device("meta"):
            MODELS.build(copy.deepcopy(cfg.model))
    except (NotImplementedError, RuntimeError):  # Some constructors read a tensor's value.
        MODELS.build(copy.deepcopy(cfg.model))


def outcome(cfg: Config, family: str | None) -> str:
    cfg = copy.deepcopy(cfg)
    try:
        if family:
            swap(ConfigEditor(cfg), preset(f"{family}_r{backbone_owner(cfg).backbone.depth}"))
        build(cfg)
    except InputError as error:
        return f"refused: {error}"
    except Exception as error:
        return f"failed: {type(error).__name__}: {error}"
    return "built"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    path, results = parser.parse_args().results, {}
    init_default_scope("mmdet")
    for cfg in resnet_configs():
        row = {"unchanged": outcome(cfg, None)}
        if row["unchanged"] == "built":
            row.update({family: outcome(cfg, family) for family in FAMILIES})
        results[str(Path(cfg.filename).relative_to(library_configs("mmdet")))] = row
    path.write_text(json.dumps(results, indent=1))
    print(f"{len(results)} configs")
    for column in ("unchanged", *FAMILIES):
        texts = (row[column] for row in results.values() if column in row)
        for text, count in Counter(re.split(r"\. |\n", t)[0][:110] for t in texts).most_common():
            print(f"{column:10}{count:4}  {text}")


if __name__ == "__main__":
    main()
