#!/usr/bin/env bash
# Publishes the annotated module as REGISTRY/policy:v<version>: with kwctl, or else with oras.
#
#   scripts/push.sh REGISTRY
#
# Credentials are Docker's. PLAIN_HTTP=true allows a registry without TLS.
set -euo pipefail
cd "$(dirname "$0")/.."

registry=${1:-}
registry=${registry#*://}
[[ -n $registry ]] || {
  echo "berth: say where to push, as in: make push REGISTRY=registry.example.com/berth" >&2
  exit 2
}
reference=${registry%/}/policy:v$(scripts/version.sh)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if command -v kwctl >/dev/null; then
  flags=(annotated-policy.wasm "registry://$reference")
  if [[ ${PLAIN_HTTP:-} == true ]]; then
    echo "insecure_sources: ['${registry%%/*}']" >"$scratch/sources.yaml"
    flags+=(--sources-path "$scratch/sources.yaml")
  fi
  kwctl push "${flags[@]}" >&2
else
  printf '{}' >"$scratch/config.json"
  scripts/with-tools.sh oras oras push --plain-http="${PLAIN_HTTP:-false}" "$reference" \
    --config "$scratch/config.json:application/vnd.wasm.config.v1+json" \
    annotated-policy.wasm:application/vnd.wasm.content.layer.v1+wasm >&2
fi
echo "registry://$reference"
