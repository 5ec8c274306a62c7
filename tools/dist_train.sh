#!/usr/bin/env bash
# One rank per GPU, or that many CPU ranks. For several machines, set NNODES, NODE_RANK,
# MASTER_ADDR and PORT on each.
set -eu
[ $# -ge 2 ] || { echo "usage: $0 CONFIG GPUS [FLAGS...]" >&2; exit 2; }

exec python -m torch.distributed.run --nproc_per_node="$2" \
    --nnodes="${NNODES:-1}" --node_rank="${NODE_RANK:-0}" \
    --master_addr="${MASTER_ADDR:-127.0.0.1}" --master_port="${PORT:-29500}" \
    "$(dirname "$0")/train.py" "$1" --launcher pytorch "${@:3}"
