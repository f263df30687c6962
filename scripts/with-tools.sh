#!/usr/bin/env bash
# Runs a command with groups of tools on PATH, installing them first if need be.
#
#   scripts/with-tools.sh GROUP[,GROUP...] COMMAND...
set -euo pipefail

IFS=, read -ra groups <<<"$1"
shift
entries=$("$(dirname "$0")/tools.sh" "${groups[@]}")
PATH=$entries$PATH exec "$@"
