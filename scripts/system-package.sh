#!/usr/bin/env bash
# Install packages with the system's package manager: system-package.sh NAME...
set -euo pipefail

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        echo "That needs root, and there is no sudo. Ask an administrator to install: ${packages[*]}" >&2
        exit 1
    fi
}

packages=("$@")
echo "Installing with the system's package manager: $*"
if command -v apt-get >/dev/null; then
    # One unreachable source fails the update, though the others may well have the package.
    as_root apt-get update || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "$@"
elif command -v dnf >/dev/null; then
    as_root dnf install --assumeyes "$@"
elif command -v pacman >/dev/null; then
    as_root pacman --sync --needed --noconfirm "$@"
elif command -v zypper >/dev/null; then
    as_root zypper --non-interactive install "$@"
elif command -v apk >/dev/null; then
    as_root apk add --no-cache "$@"
else
    echo "There is no apt-get, dnf, pacman, zypper or apk here. Install this yourself, then try again: $*" >&2
    exit 1
fi
