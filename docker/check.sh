#!/bin/sh
# Runs inside the image, read-only, as a user with no name and no home. Any word on standard error is a failure.
set -eu

if touch /opt/gradwave/cache/probe 2>/dev/null || id -un >/dev/null 2>&1; then
    echo "this check is for a read-only container and a user id with no name" >&2
    exit 1
fi

quietly() {
    if ! "$@" 2>/tmp/said || grep --invert-match ' runs, about .* left$' /tmp/said >/dev/null; then
        cat /tmp/said >&2
        exit 1
    fi
}

quietly gradwave doctor
quietly gradwave run demo --set repetitions=2 --jobs 2
quietly gradwave repeat results/demo --point 2
quietly gradwave report results/demo
test -s results/demo/training.png
touch "$GRADWAVE_CACHE_DIR/data/probe" && rm /data/probe

dask scheduler --host 127.0.0.1 --port 0 --no-dashboard --dashboard-address 127.0.0.1:0 \
    --scheduler-file /tmp/scheduler.json 2>/dev/null &
scheduler=$!
dask worker --host 127.0.0.1 --nthreads 1 --no-dashboard --scheduler-file /tmp/scheduler.json 2>/dev/null &
trap 'kill $! $scheduler' EXIT
address=$(python -c "
from distributed import Client
with Client(scheduler_file='/tmp/scheduler.json') as client:
    client.wait_for_workers(1, timeout=120)
    print(client.scheduler.address)
")
quietly gradwave run demo --set repetitions=2 --no-plot --cluster "$address" --out results/cluster
cmp results/demo/rounds.parquet results/cluster/rounds.parquet
echo "The image works."
