#!/bin/sh
# The Node builder's default command. The links that npm makes are copied as links.
set -eu
cd "$SRC_PKG"
npm install
cp -RP . "$DEPLOY_PKG"
