#!/usr/bin/env bash
# Builds the server's image with ko. It pushes to the argument, NAME[:TAG], or with none writes an OCI layout.
# PLATFORM limits it to one, such as linux/amd64, and LAYOUT is the folder to write.
set -euo pipefail
cd "$(dirname "$0")/.."

: "${VERSION:?is not set; use make image}"
image=${1:-}
layout=${LAYOUT:-bin/image}

if [[ -z $image ]]; then
	# ko would add to an earlier layout.
	rm -rf "$layout"
	repository=capiguard
	destination=(--push=false --oci-layout-path="$layout")
elif [[ ! $image =~ ^([^/]*[.:][^/]*|localhost)/[^@]+$ ]]; then
	# Without a host, ko would pick a public registry.
	echo "image: IMG must be HOST/NAME or HOST/NAME:TAG, not $image" >&2
	exit 2
elif [[ ${image##*/} == *:* ]]; then
	repository=${image%:*}
	destination=(--tags="${image##*:}")
else
	repository=$image
	destination=(--tags="$VERSION")
fi

go build -C hack/emptybase -o ../../bin/emptybase .
KO_DOCKER_REPO=$repository exec bin/emptybase hack/release-tool.sh ko build ./cmd/webhook --bare --sbom=none \
	--platform="${PLATFORM:-all}" --image-user=65532:65532 \
	--image-label="org.opencontainers.image.version=$VERSION,org.opencontainers.image.licenses=Apache-2.0" \
	"${destination[@]}"
