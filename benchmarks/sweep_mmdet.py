"""Build every config that mmdet ships: as it is, and with each family.

python benchmarks/sweep_mmdet.py RESULTS.json

Models are built on the meta device. Configs that RESULTS.json holds already are skipped.
"""

import argparse
import copy
import json
import re
from collections import Counter
from pathlib import Path

from mmengine.config import Config

from acshift_mm.config import dry_run
from acshift_mm.config.editor import ConfigEditor
from acshift_mm.config.loading import library_configs, load_config
from acshift_mm.config.swap import swap
from acshift_mm.errors import InputError

PRESETS = ("acnet_r50", "shift4c_r50")


def outcome(cfg: Config, backbone: str | None) -> str:
    cfg = copy.deepcopy(cfg)
    try:
        if backbone:
            swap(ConfigEditor(cfg), backbone)
    except InputError as error:
        return f"refused: {error}"
    try:
        dry_run.build(cfg, cfg.model, "The model")
    except InputError as error:
        return f"failed: {error}"
    return "built"


def outcomes(path: Path) -> dict[str, str]:
    try:
        cfg = load_config(path)
    except InputError as error:
        return {"unchanged": f"failed: {error}"}
    row = {"unchanged": outcome(cfg, None)}
    return row | {name: outcome(cfg, name) for name in PRESETS if row["unchanged"] == "built"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    file, root = parser.parse_args().results, library_configs("mmdet")
    results = json.loads(file.read_bytes()) if file.exists() else {}
    for path in sorted(root.rglob("*.py")):
        if "_base_" not in path.parts and (name := str(path.relative_to(root))) not in results:
            results[name] = outcomes(path)
            file.write_text(json.dumps(results, indent=1))
    print(f"{len(results)} files")
    for column in ("unchanged", *PRESETS):
        texts = (row[column] for row in results.values() if column in row)
        for text, count in Counter(re.split(r"\. |\n", t)[0][:110] for t in texts).most_common():
            print(f"{column:12}{count:4}  {text}")


if __name__ == "__main__":
    main()
