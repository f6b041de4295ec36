#!/usr/bin/env bash
# Build one target of the Dockerfile with buildah and run it. No container engine is needed.
set -euo pipefail
target=${1:?usage: check_image.sh cpu|cuda}
cd "$(dirname "$0")/.."

fail() { echo "$0: $1" >&2; exit 1; }
[[ $EUID == 0 ]] || fail "run this as root"
for tool in buildah debootstrap ip python3 unshare; do
    command -v $tool > /dev/null ||
        fail "$tool is missing. On Debian: apt-get install buildah debootstrap iproute2"
done

work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
export BUILDAH_ISOLATION=chroot BUILDAH_FORMAT=docker  # the OCI format has no health check
export CONTAINERS_STORAGE_CONF=$work/storage.conf
cat > "$CONTAINERS_STORAGE_CONF" << END
[storage]
driver = "vfs"
graphroot = "$work/storage"
runroot = "$work/run"
END

# Debian with its own Python stands in for the default base, so that no image is pulled.
base=${XDG_CACHE_HOME:-$HOME/.cache}/gradwire-image-check/bookworm.tar
if [[ ! -f $base ]]; then
    debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates \
        bookworm "$work/base" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} > "$work/log" ||
        fail "debootstrap failed: $(tail "$work/log")"
    mkdir -p "$(dirname "$base")"
    tar --create --file "$base.partial" --directory "$work/base" --exclude '*.deb' .
    mv "$base.partial" "$base"
fi
container=$(buildah from scratch)
buildah add --quiet "$container" "$base" /
buildah config --env PATH=/usr/sbin:/usr/bin "$container"
buildah commit --quiet --rm "$container" localhost/base > /dev/null

# The caller's package index and certificates are mounted for the build, and stay out of the image.
mounts=(--volume "$work/pip.conf:/etc/pip.conf:ro")
{
    echo "[global]"
    [[ -z ${PIP_INDEX_URL:-} ]] || echo "index-url = $PIP_INDEX_URL"
    if [[ -n ${PIP_CERT:-} ]]; then
        echo "cert = /etc/pip.pem"
        mounts+=(--volume "$PIP_CERT:/etc/pip.pem:ro")
    fi
} > "$work/pip.conf"
buildah build --pull-never --build-arg BASE_IMAGE=localhost/base "${mounts[@]}" \
    --target "$target" --tag "localhost/gradwire:$target" .

# Private namespaces: the mounts end with the test, and its only network is loopback.
unshare --mount --net python3 deploy/smoke_test.py "$target" "$work"
