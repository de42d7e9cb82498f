#!/bin/sh
# Sets up .venv with the Python given as the first argument.
set -eu

"$1" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))' || {
    echo "bertune needs Python 3.11 to 3.13. Name one, as in: make install PYTHON=python3.12" >&2
    exit 1
}
"$1" -m venv .venv
install=".venv/bin/python -m pip install --quiet --disable-pip-version-check"
torch="torch==2.13.0"

echo "Installing into .venv, which takes a few minutes the first time."
# On Linux the plain torch brings gigabytes of CUDA, of no use without an NVIDIA driver.
if [ "$(uname)" = Linux ] && ! command -v nvidia-smi >/dev/null; then
    $install "$torch+cpu" 2>/dev/null ||
        $install "$torch" --index-url https://download.pytorch.org/whl/cpu ||
        $install "$torch"
fi
$install "$torch" --editable ".[dev]"
