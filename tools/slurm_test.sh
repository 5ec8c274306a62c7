#!/usr/bin/env bash
# Size the job with GPUS, GPUS_PER_NODE and CPUS_PER_TASK, and pass more to srun in SRUN_ARGS.
set -eu
[ $# -ge 4 ] || { echo "usage: $0 PARTITION JOB_NAME CONFIG CHECKPOINT [FLAGS...]" >&2; exit 2; }
per_node=${GPUS_PER_NODE:-8}
read -ra more <<<"${SRUN_ARGS:-}"

exec srun --partition="$1" --job-name="$2" --kill-on-bad-exit=1 \
    --ntasks="${GPUS:-8}" --ntasks-per-node="$per_node" --gres="gpu:$per_node" \
    --cpus-per-task="${CPUS_PER_TASK:-5}" ${more[@]+"${more[@]}"} \
    python -u "$(dirname "$0")/test.py" "$3" "$4" --launcher slurm "${@:5}"
