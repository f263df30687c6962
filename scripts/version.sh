#!/usr/bin/env bash
# Prints the workspace's version, from which `make generate` sets every other.
set -euo pipefail
sed -n 's/^version = "\(.*\)"$/\1/p' "$(dirname "$0")/../Cargo.toml"
