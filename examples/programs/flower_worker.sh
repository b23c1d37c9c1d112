# A SuperNode with a home and a partition of its own: sh flower_worker.sh ADDRESS:PORT NODE WORKERS
export FLWR_HOME="/dev/shm/supernode-$2" FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1
exec flower-supernode --insecure --superlink "$1" --node-config "partition-id=$(($2 - 1)) num-partitions=$3"
