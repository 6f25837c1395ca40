#!/bin/sh
# Creates the Temporal namespace unless it exists. The server's port opens before it can answer.
# The worker sets its retention.
set -eu

for _ in $(seq 60); do
  if temporal operator namespace describe --namespace "$TEMPORAL_NAMESPACE" >/dev/null 2>&1; then
    exit 0
  fi
  temporal operator namespace create --namespace "$TEMPORAL_NAMESPACE" || sleep 2
done
echo "Temporal at $TEMPORAL_ADDRESS did not create namespace $TEMPORAL_NAMESPACE." >&2
exit 1
