#!/usr/bin/env bash
# Fuzzes one of the policy's entry points with libFuzzer, on stable Rust. It needs a C++ compiler.
#
#   fuzz/run.sh validate|validate_settings [SECONDS]
set -euo pipefail
cd "$(dirname "$0")/.."

target=${1:?name a target: validate or validate_settings}
work=$(realpath -m "${CARGO_TARGET_DIR:-target}/fuzz")
host=$(rustc --print host-tuple)

make annotated-policy.wasm
BERTH_FUZZ_CORPUS=$work/corpus cargo test --locked --workspace --test seeds
# With --target, build scripts are left without the instrumentation.
RUSTFLAGS="-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 -Cllvm-args=-sanitizer-coverage-pc-table \
  -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-trace-compares \
  -Cdebug-assertions -Coverflow-checks -Cstrip=none" \
  cargo build --locked --release --target "$host" --target-dir "$work" -p berth-fuzz --features libfuzzer
"$work/$host/release/$target" -max_total_time="${2:-600}" -max_len=8192 -timeout=5 -artifact_prefix="$work/" "$work/corpus/$target"
