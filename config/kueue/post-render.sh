#!/bin/sh
# Applies the component in this folder to Kueue's chart, which has no value for an object selector.
set -eu

here=$(dirname "$0")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir "$work/selector"
cp "$here/kustomization.yaml" "$here/operator.yaml" "$work/selector"
cat >"$work/kueue.yaml"
printf 'resources: [kueue.yaml]\ncomponents: [selector]\n' >"$work/kustomization.yaml"
kubectl kustomize "$work" >"$work/out.yaml"

if ! grep -q 'key: tollgate.dev/queue' "$work/out.yaml"; then
  echo "found no webhook configuration labelled app.kubernetes.io/name=kueue" >&2
  exit 1
fi
cat "$work/out.yaml"
