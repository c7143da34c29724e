#!/usr/bin/env bash
# Installs the committed project outside the checkout, from a wheel and from git, and trains a model
# with each. Usage: tools/check-install.sh PYTHON, where PYTHON has the `build` package.
set -euo pipefail
python=$(realpath --no-symlinks "$1")
checkout=$(git rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

git clone --quiet "$checkout" source
"$python" -m build --outdir dist source >build.log
cp -r source/examples .
rm -rf source

for package in dist/*.whl "git+file://$checkout"; do
  "$python" -m venv --clear venv
  venv/bin/pip install --quiet "$package" tqdm
  echo "$package"
  SINGA_LIKE_CACHE_DIR=$(mktemp -d -p .) venv/bin/python examples/mnist.py --epochs 2
done
