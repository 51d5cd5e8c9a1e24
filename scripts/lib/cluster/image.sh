# shellcheck shell=bash
# One busybox image serves as both sandbox and workload, since no registry can be reached.

IMAGE=localhost/busybox:test

make_image() { # TAR
  local dir=$1.d applet digest
  mkdir -p "$dir"/root/{bin,etc}
  mkdir -m 1777 "$dir/root/tmp"
  cp "$(command -v busybox)" "$dir/root/bin/"
  for applet in $(busybox --list); do
    [[ $applet == busybox ]] || ln -s busybox "$dir/root/bin/$applet"
  done
  tar -C "$dir/root" -cf "$dir/layer.tar" .
  digest=$(sha256sum <"$dir/layer.tar")
  cat >"$dir/config.json" <<END
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "rootfs": {"type": "layers", "diff_ids": ["sha256:${digest%% *}"]},
 "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap exit TERM INT; sleep 999999 & wait"]}}
END
  cat >"$dir/manifest.json" <<END
[{"Config": "config.json", "RepoTags": ["$IMAGE"], "Layers": ["layer.tar"]}]
END
  tar -C "$dir" -cf "$1" manifest.json config.json layer.tar
  rm -r "$dir"
}

import_image() { # NODE TAR
  on "$1" ctr --namespace k8s.io images import - <"$2" >/dev/null
}

pod_manifest() { # NODE NAME
  cat <<END
---
apiVersion: v1
kind: Pod
metadata: {name: "$2"}
spec:
  nodeName: "$1"
  terminationGracePeriodSeconds: 1
  containers: [{name: main, image: "$IMAGE", imagePullPolicy: Never}]
END
}
