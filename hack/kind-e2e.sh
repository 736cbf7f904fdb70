#!/usr/bin/env bash
# Runs the end-to-end suite on kind, with a released Kueue and the image built from the Dockerfile.
set -euo pipefail
cd "$(dirname "$0")/.."

kueue=${KUEUE_VERSION:-v0.19.2}
name=tollgate-e2e

for program in docker kind kubectl; do
  command -v "$program" >/dev/null || { echo "error: $program is not on the PATH" >&2; exit 1; }
done
docker build --tag controller .

mkdir -p .cache
export KUBECONFIG=$PWD/.cache/kind.kubeconfig
kind create cluster --name "$name" --config hack/kind-cluster.yaml --wait 5m
trap 'kind delete cluster --name "$name"' EXIT
kind load docker-image --name "$name" controller

kubectl apply --server-side -f "https://github.com/kubernetes-sigs/kueue/releases/download/$kueue/manifests.yaml"
kubectl rollout status --timeout=5m -n kueue-system deployment/kueue-controller-manager
kubectl apply -k config
kubectl rollout status --timeout=5m -n tollgate-system deployment/tollgate

python3 hack/e2e.py --existing --examples
