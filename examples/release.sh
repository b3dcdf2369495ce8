#!/bin/sh
# Usage: release.sh models/NAME train.csv later.csv [options of invase train]
set -eu
model=$1 data=$2 later=$3
shift 3
version() { python -c 'import json, sys; print(json.loads(sys.argv[1])["version"])' "$1"; }

# Fix the default, so that the new version waits.
live=$(invase inspect "$model" --json)
invase promote "$model" "$(version "$live")"

# Each of these exits with 3 if the new version falls short, which ends the script.
new=$(invase train "$data" --out "$model" --strict --json "$@")
invase audit "$model" "$later" --version "$(version "$new")" --against "$(version "$live")"

invase promote "$model" "$(version "$new")"
