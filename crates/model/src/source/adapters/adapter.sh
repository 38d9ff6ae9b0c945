#!/bin/sh
# Added by fission-gitops. The runtime gives a script none of the pod's variables, and cannot run a compiled program.
program=main.sh
path=${0%/*}/$program

# The runtime's own process has the variables. xargs splits them, since a value may have a line break.
PATH=/usr/local/bin:/usr/bin:/bin
exec 3<&0
# shellcheck disable=SC2016 # The inner shell expands these.
exec xargs -0 /bin/sh -c '
  for variable do
    case ${variable%%=*} in *[!A-Za-z0-9_]* | [0-9]*) ;; *) export "$variable" ;; esac
  done
  PATH=$PATH:/userfunc/deployarchive
  case $(head -c 4 "$0") in
    ?ELF) exec "$0" <&3 ;;
    *) exec /bin/sh "$0" <&3 ;;
  esac
' "$path" <"/proc/$PPID/environ"
