#!/usr/bin/env bash
# Removes config/default and config/monitoring from kubectl's current cluster, but for the tombstones and their CRD.
set -euo pipefail
cd "$(dirname "$0")/.."

remove() { kubectl delete --ignore-not-found "$@"; }

# First, so that no write waits for a server that is going away.
remove -k config/webhook
remove -k config/protection
# By kind, not from the files, so that this also works once cert-manager or the Prometheus Operator is gone.
remove clusterrolebinding,clusterrole capiguard capiguard-metrics
remove namespace capiguard-system
remove validatingadmissionpolicybinding,validatingadmissionpolicy capiguard-tombstones

# Last, because it keeps the accounts that may create machines to dry runs.
ci=$(kubectl get clusterrolebinding capiguard-check --ignore-not-found -o name)
if [[ -n $ci ]]; then
	echo "undeploy: keeping the policy capiguard-dry-run-only, which the accounts of config/ci still need"
else
	remove -k config/dry-run-only
fi
