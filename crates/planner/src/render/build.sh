#!/bin/sh
# Runs the build command in its arguments, and makes its output fit for Fission.
set -eu

# Fission reads stderr only once stdout has closed, so a build that fills that pipe would hang.
exec 2>&1
"$@"

# A command that builds in place need not copy the result.
[ -e "$DEPLOY_PKG" ] || cp -RPp "$SRC_PKG" "$DEPLOY_PKG"

# Fission refuses to unpack an archive that has a symlink, so each becomes a copy of its target.
[ -d "$DEPLOY_PKG" ] || exit 0
# A copy of a package's command would look for its files in the wrong folder, and a dangling link has no target.
find "$DEPLOY_PKG" -type l \( -path '*/node_modules/.bin/*' -o ! -exec test -e {} \; \) -exec rm {} +
if [ -n "$(find "$DEPLOY_PKG" -type l)" ]; then
  trap 'rm -rf "$DEPLOY_PKG.copy"' EXIT
  cp -RLp "$DEPLOY_PKG" "$DEPLOY_PKG.copy"
  rm -rf "$DEPLOY_PKG"
  mv "$DEPLOY_PKG.copy" "$DEPLOY_PKG"
fi
