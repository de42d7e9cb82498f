#!/bin/sh
# Sets up .venv with the Python given as the first argument. Without one it prefers 3.14, which ONNX Runtime has a
# build for, and otherwise takes any newer Python.
set -eu

# Prints the interpreter's path, if it runs and is new enough.
locate() {
    "$1" -c 'import sys; sys.exit(1) if sys.version_info < (3, 14) else print(sys.executable)' 2>/dev/null
}

if [ -n "${1:-}" ]; then
    python=$(locate "$1") || python=
else
    # The second try is from outside this folder, where pyenv does not insist on the version in .python-version.
    python=$(locate python3.14 || (cd / && { locate python3 || locate python3.15; })) || python=
fi
if [ -z "$python" ]; then
    echo "bertune needs Python 3.14 or later. Install it, or name it as in: make install PYTHON=/opt/bin/python3.14" >&2
    exit 1
fi

minor='import sys; print(sys.version_info[:2])'
if [ "$(.venv/bin/python -c "$minor" 2>/dev/null)" != "$("$python" -c "$minor")" ]; then
    "$python" -m venv --clear .venv  # packages that were installed for another Python are of no use
fi
install=".venv/bin/python -m pip install --quiet --disable-pip-version-check"

echo "Installing into .venv with $("$python" --version), which takes a few minutes the first time."
# On Linux, PyPI's torch brings gigabytes of CUDA, which are of no use without an NVIDIA driver.
if [ "$(uname)" = Linux ] && ! command -v nvidia-smi >/dev/null; then
    torch=$(sed -n 's/^ *"\(torch[<>=][^"]*\)".*/\1/p' pyproject.toml)
    $install "$torch" --no-deps --index-url https://download.pytorch.org/whl/cpu --timeout 5 --retries 0 2>/dev/null ||
        echo "PyTorch's CPU build is out of reach, so this installs the larger CUDA build, which also runs on a CPU."
fi
# --upgrade gives the release of torch that `pip install .` would. A CPU build of that same release stays.
$install --upgrade torch --editable ".[dev]"
