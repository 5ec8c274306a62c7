"""Copy an ACNet checkpoint with its global branches switched off, to score it with `test`.

python benchmarks/without_global.py CHECKPOINT COPY
"""

import argparse

import torch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("copy")
    arguments = parser.parse_args()
    checkpoint = torch.load(arguments.checkpoint, map_location="cpu", weights_only=True)
    outputs = [value for key, value in checkpoint["state_dict"].items() if ".global_out." in key]
    if not outputs:
        parser.error(f"{arguments.checkpoint} has no global branch")
    for tensor in outputs:
        tensor.zero_()
    torch.save(checkpoint, arguments.copy)


if __name__ == "__main__":
    main()
