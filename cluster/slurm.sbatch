#!/bin/bash
#SBATCH --job-name=groksweep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=4
#SBATCH --mem=64G
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append

# A Ray that lasts as long as one Slurm job. With groksweep's environment active:
#
#     sbatch cluster/slurm.sbatch mediation --seeds 10
#
# The arguments are those of `groksweep run`. Two minutes before the time limit the runs are
# saved, and the job queues itself again, up to ten times. If a node other than the first is lost,
# its runs go on elsewhere.

set -euo pipefail
trap 'echo "The time is up before the study has begun. Give a longer --time." >&2; exit 1' USR1

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
RAY_TMPDIR=$(mktemp -d /tmp/groksweep-XXXXXX)
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN RAY_TMPDIR
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled:
unset RAY_ADDRESS
ulimit -n "$(ulimit -Hn)"

# Not `ray stop`, which would also end your other jobs' Rays on the same nodes.
trap 'jobs -p | xargs -r kill 2>/dev/null || true; wait; rm -rf "$RAY_TMPDIR"' EXIT
free_ports=(--min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0)
head_ports=(--port=0 "${free_ports[@]}")
# With grpcio, Ray starts a server on a port that it cannot pick. Without, it refuses the option.
if python -c 'import grpc' 2>/dev/null; then
    # Below those that the kernel hands out, so that it stays free.
    for port in $(shuf --input-range=24000-32000 --head-count=20); do
        python -c "import socket; socket.create_server(('127.0.0.1', $port))" 2>/dev/null && break
    done
    head_ports+=(--ray-client-server-port="$port")
fi

# Without this file in its home, the head asks the cloud providers' metadata addresses where it is.
echo '{}' >"$RAY_TMPDIR/ray_bootstrap_config.yaml"
PYTHONUSERBASE=$(python -c 'import site; print(site.getuserbase())') HOME=$RAY_TMPDIR \
    ray start --block --head --num-cpus=0 --num-gpus=0 --include-dashboard=false \
    "${head_ports[@]}" >/dev/null &
until [ -s "$RAY_TMPDIR/ray/ray_current_cluster" ]; do
    kill -0 $!
    sleep 1
done
RAY_ADDRESS=$(cat "$RAY_TMPDIR/ray/ray_current_cluster")
export RAY_ADDRESS

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --wait=0 --no-kill \
    ray start --block --address="$RAY_ADDRESS" --num-cpus="$SLURM_CPUS_PER_TASK" \
    "${free_ports[@]}" >/dev/null &

# A study shares its runs out by the GPUs that it sees when it starts.
python - <<'END'
import os, sys, time, ray

ray.init(logging_level="error")
deadline = time.monotonic() + 600
while sum(node["Alive"] for node in ray.nodes()) <= int(os.environ["SLURM_JOB_NUM_NODES"]):
    if time.monotonic() > deadline:
        sys.exit("Not every node has joined Ray in ten minutes. Can they reach the first node?")
    time.sleep(1)
END

groksweep run "$@" &
driver=$!
is_out_of_time=false
trap 'kill "$driver" 2>/dev/null || true' TERM
trap 'is_out_of_time=true; kill "$driver"' USR1
status=0
wait "$driver" || wait "$driver" || status=$? # a signal cuts the first one short
if $is_out_of_time && [ "$status" = 130 ] && [ "${SLURM_RESTART_COUNT:-0}" -lt 10 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
