#!/usr/bin/env bash
# Installs the committed project outside the checkout, from a wheel and from git, and trains and
# exports a model with each. Usage: tools/check-install.sh PYTHON, where PYTHON has `build`.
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
  SINGA_LIKE_CACHE_DIR=$(mktemp -d -p .)
  export SINGA_LIKE_CACHE_DIR
  venv/bin/python examples/mnist.py --epochs 2
  venv/bin/python examples/deploy_mnist.py lenet --epochs 1
  "${CXX:-c++}" examples/deploy_mnist.cpp -Ilenet -Llenet -llenet -o classify
  LD_LIBRARY_PATH=lenet ./classify lenet/lenet.weights <lenet/digits.bin | sed -n 1p
done
