#!/bin/sh
# The Python builder's default command. Dependencies go beside the source.
set -eu
cd "$SRC_PKG"
[ ! -f requirements.txt ] || pip3 install --requirement requirements.txt --target .
cp -R . "$DEPLOY_PKG"
