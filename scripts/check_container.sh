#!/usr/bin/env bash
# Builds both images with buildah, which needs no Docker engine, trains a model in one and serves it
# from the other. Run it as root. Further arguments go to `buildah build`.
#
# TORCH_INDEX names the index with torch's CPU build, as in the Dockerfile.
# BASE names the base image. Where none can be pulled, set ROOTFS to a folder made by
#   debootstrap --variant=minbase --include=python3,python3-venv bookworm FOLDER
set -euo pipefail
cd "$(dirname "$0")/.."
export BUILDAH_ISOLATION=chroot STORAGE_DRIVER=${STORAGE_DRIVER:-vfs}
port=${PORT:-8765}
base=${BASE:-docker.io/library/python:3.11-slim}
project=$(mktemp -d)
containers=()
trap 'kill -- "-${server:-}" 2>/dev/null; buildah rm "${containers[@]}" >/dev/null; rm -rf "$project"' EXIT

if [[ -n ${ROOTFS:-} ]]; then
  base=localhost/invase-base
  containers+=("$(buildah from scratch)")
  buildah add --quiet "${containers[-1]}" "$ROOTFS" /
  buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "${containers[-1]}"
  buildah commit --quiet "${containers[-1]}" "$base"
fi
for target in serve train; do
  buildah build --format docker --build-arg "BASE=$base" --build-arg "TORCH_INDEX=${TORCH_INDEX:-}" \
    --build-arg EXTRAS=lightgbm --target "$target" -t "invase-$target" "$@" .
  containers+=("$(buildah from "invase-$target")")
done
serve=${containers[-2]} train=${containers[-1]}

mkdir "$project/models"
cp -r models/penguins "$project/models"
cp -r tests/fixtures/format-3/lightgbm "$project/models"
awk 'BEGIN {print "a,b,y"; for (i = 0; i < 300; i++) {a = rand(); print a "," rand() "," (a > 0.5)}}' \
  >"$project/data.csv"
chown -R 1000:1000 "$project" && chmod 755 "$project"
buildah run --user 1000:1000 -v "$project:/project" "$train" -- \
  invase train data.csv --target y --out models/mine --effort 0.2

buildah run "$train" -- python -c 'import torch; assert torch.version.cuda is None'
[[ $(buildah run "$serve" -- id -u) != 0 ]]
buildah run "$serve" -- python -c 'import os; assert not os.listdir() and not os.access(".", os.W_OK)'
buildah run "$serve" -- python -c 'import ctypes; ctypes.CDLL("libgomp.so.1")'
buildah run "$serve" -- python -c 'import importlib.util as u; assert not u.find_spec("torch")'
variables=(--env INVASE_HOST=127.0.0.1 --env "INVASE_PORT=$port")
setsid buildah run "${variables[@]}" -v "$project/models:/models:ro" "$serve" -- invase serve /models &
server=$!
curl --silent --show-error --fail --retry 30 --retry-connrefused --retry-delay 1 \
  "127.0.0.1:$port/explain" -d '{"model": "mine", "instances": [{"a": 0.9, "b": 0.1}]}' |
  grep '"selected_features":\["a"'
curl --silent --show-error --fail "127.0.0.1:$port/models/lightgbm" | grep -q '"example"'
buildah run "$serve" -- python -c 'import locale; locale.setlocale(locale.LC_ALL, "en_US.UTF-8")'
probe=$(buildah inspect --type image --format '{{index .Docker.Config.Healthcheck.Test 3}}' invase-serve)
buildah run "${variables[@]}" "$serve" -- python -c "$probe"
docker-compose config --quiet
echo "Both images work."
