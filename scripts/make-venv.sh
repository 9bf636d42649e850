#!/usr/bin/env bash
# Make a virtual environment, unless a working one is there: make-venv.sh PYTHON FOLDER
set -euo pipefail
python=$1 folder=$2

if "$folder/bin/python" -m pip --version >/dev/null 2>&1; then
    exit 0
fi
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    echo "Shoal needs Python 3.11 or newer, and \`$python\` is missing or older." >&2
    echo "Name another one, as in: make install PYTHON=python3.12" >&2
    exit 1
fi
# Debian and Ubuntu ship this part of Python as a package of its own.
if ! "$python" -c 'import ensurepip' 2>/dev/null && command -v apt-get >/dev/null; then
    bash "$(dirname "$0")/system-package.sh" "$("$python" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')"
fi
"$python" -m venv "$folder"
