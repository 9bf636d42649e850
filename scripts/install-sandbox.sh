#!/usr/bin/env bash
# Install bubblewrap if it is missing, and check that the sandbox works: install-sandbox.sh PYTHON
set -euo pipefail

if [ "$(uname)" = Linux ] && ! command -v bwrap >/dev/null; then
    bash "$(dirname "$0")/system-package.sh" bubblewrap
fi
"$1" - <<'PYTHON'
import os
import sys

from shoal.sandbox.factory import sandbox_problem

if problem := sandbox_problem(os.environ):
    sys.exit(f"Shoal is installed, but its sandbox does not work yet.\n{problem.message}\n{problem.hint}")
print("Shoal is installed in .venv, and its sandbox works.")
PYTHON
