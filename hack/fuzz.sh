#!/usr/bin/env bash
# fuzz.sh [SECONDS]: fuzzes each hand-written parser for that long. Needs cargo-fuzz.
set -euo pipefail
cd "$(dirname "$0")/.."

# The fuzzer should see the versions of dependencies that we ship.
cp Cargo.lock fuzz/Cargo.lock
for seed in fuzz/seeds/*; do
  parser=${seed##*/}
  corpus=.cache/fuzz/$parser
  mkdir -p "$corpus"
  cp "$seed" "$corpus/seed"
  echo "=== $parser"
  # The crate forbids unsafe code, so no sanitizer is needed, and without one stable Rust will do.
  PARSER=$parser cargo fuzz run --sanitizer none --target-dir .cache/fuzz-target parsers "$corpus" -- \
    -max_total_time="${1:-30}" -timeout=5 -artifact_prefix=".cache/fuzz/$parser-"
done
