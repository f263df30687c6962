#!/usr/bin/env bash
# Packs what `make build` has built, and the chart, into dist/ with checksums.
set -euo pipefail
cd "$(dirname "$0")/.."

name=berth-$(scripts/version.sh)-$(rustc --print host-tuple)
rm -rf dist
mkdir -p "dist/$name"
cp "${CARGO_TARGET_DIR:-target}"/release/{berth,kubectl-berth,berth-controller} LICENSE "dist/$name"
tar -C dist -czf "dist/$name.tar.gz" "$name"
rm -r "dist/$name"
cp annotated-policy.wasm settings.schema.json deploy/policy.yaml dist
scripts/with-tools.sh helm helm package charts/berth --destination dist
cd dist
sums=$(shasum -a 256 -- *)
echo "$sums" | tee SHA256SUMS
