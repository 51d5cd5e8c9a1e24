#!/bin/sh
# Copies the executable and the networks in /config to the node, whose folders are below /host.
# Nothing is copied unless every network is valid.
set -eu

case ${NODE_NAME:-} in
  '' | *[!a-z0-9.-]*) echo "NODE_NAME must be the name of this pod's Node" >&2; exit 1 ;;
esac

# By rename, so that the runtime never runs or reads half a file.
place() { # FILE FOLDER MODE
  target=$2/${1##*/}
  if cmp -s "$1" "$target"; then return; fi
  cp "$1" "$target.new"
  chmod "$3" "$target.new"
  sync "$target.new"
  mv -f "$target.new" "$target"
  echo "installed ${target#/host}"
}

staged=$(mktemp -d)
for network in /config/*; do
  sed "s/__NODE_NAME__/$NODE_NAME/g" "$network" >"$staged/${network##*/}"
  block-ipam validate --config "$staged/${network##*/}"
done

place "$(command -v block-ipam)" /host/opt/cni/bin 755
for network in "$staged"/*; do
  place "$network" /host/etc/cni/net.d 644
done
