#!/usr/bin/env bash
# Where no registry can be reached, makes Debian stand-ins for the stack's two base images, and
# stores them in buildah under those images' names. It needs root, debootstrap and buildah.
# DEBIAN_MIRROR names a mirror. This machine's certificates and pip settings are copied in.
set -euo pipefail
cd "$(dirname "$0")/../.."

python_image=$(sed -n 's/^FROM //p' deploy/Dockerfile)
redis_image=$(sed -n 's/^ *image: \(redis:.*\)/\1/p' docker-compose.yml)

container=$(buildah from scratch)
trap 'buildah rm "$container" > /dev/null' EXIT
root=$(buildah mount "$container")
debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates,redis-server \
  bookworm "$root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} > /dev/null

# As in Python's own image, pip installs into /usr/local.
chroot "$root" python3 -m venv /usr/local
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
printf '[global]\ncert = /etc/ssl/certs/ca-certificates.crt\n' > "$root/etc/pip.conf"
for setting in index-url extra-index-url; do
  if value=$(python3 -m pip config get "global.$setting" 2> /dev/null); then
    echo "$setting = $value" >> "$root/etc/pip.conf"
  fi
done
buildah config --env PATH=/usr/local/bin:/usr/local/sbin:/usr/bin:/usr/sbin:/bin:/sbin "$container"
buildah commit --quiet "$container" "docker.io/library/$python_image"

# As in Redis's own image, its user owns /data.
chroot "$root" install -d -o redis -g redis /data
buildah config --workingdir /data "$container"
buildah commit --quiet "$container" "docker.io/library/$redis_image"
