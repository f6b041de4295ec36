#!/usr/bin/env bash
# Install the committed project into empty environments, from a wheel and from a git URL.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export GRADWIRE_CACHE_DIR=$work/kernels GRADWIRE_DATA_DIR=$work/data

compute='
import gradwire
with gradwire.local() as remote:
    assert remote.erfinv([0, 1]).tolist() == [0, float("inf")]
'

"$root/.venv/bin/python" -m build --wheel --outdir . "$root" > /dev/null
wheel=$(echo ./*.whl)
"$root/.venv/bin/python" -m venv from-wheel
from-wheel/bin/pip install --quiet --no-compile "$wheel"
from-wheel/bin/python -c '
import gradwire, importlib.util as u
assert not (u.find_spec("fastapi") or u.find_spec("llvmlite"))'
if from-wheel/bin/gradwire serve 2> refusal; then exit 1; fi
grep -qF 'gradwire[server]' refusal
from-wheel/bin/pip install --quiet --no-compile "${wheel}[server]"
from-wheel/bin/python -c "$compute"

"$root/.venv/bin/python" -m venv from-git
from-git/bin/pip install --quiet --no-compile "gradwire[server] @ git+file://localhost$root"
from-git/bin/python -c "$compute"
echo "Installed from a wheel and from git; both serve and compute."
