# shellcheck shell=bash
# Hosts as seen from outside. A host is one set of namespaces held by its own init. Nothing is
# linked to or mounted in the caller's namespaces, so killing that process removes it all.

# A node's cgroups are nested below the caller's, so the caller's limits still apply.
make_cgroups() { # NODE
  local name=cluster-$$-$RANDOM-$1 controllers path dir file
  while IFS=: read -r _ controllers path; do
    controllers=${controllers#name=}
    dir=/sys/fs/cgroup/${controllers:-unified}${path%/}
    [[ -d $dir || $controllers ]] || continue # a legacy machine has no unified hierarchy
    echo "$dir/$name" >>"$STATE/$1/cgroups"
    mkdir "$dir/$name"
    if [[ $controllers == cpuset ]]; then
      for file in cpuset.{cpus,mems}; do cat "$dir/$file" >"$dir/$name/$file"; done
    fi
  done </proc/self/cgroup
}

join_cgroups() { # HOST
  local dir
  [[ -f $STATE/$1/cgroups ]] || return 0
  while read -r dir; do echo "$BASHPID" >"$dir/cgroup.procs"; done <"$STATE/$1/cgroups"
}

remove_cgroup() { [[ ! -d $1 ]] || find "$1" -depth -type d -exec rmdir {} +; }

# A process is recorded as a copy of its stat line. The start time in it tells the process from a
# later one with the same pid.
live_pid() { # RECORD PROCFS
  local recorded current pid before now
  { read -r recorded <"$1" && pid=${recorded%% *} && read -r current <"$2/$pid/stat"; } 2>/dev/null ||
    return 1
  read -ra before <<<"${recorded##*) }"
  read -ra now <<<"${current##*) }"
  # A zombie with threads left still holds its sockets and locks.
  [[ ${now[19]} == "${before[19]}" && ${now[0]}:${now[17]} != Z:1 ]] && echo "$pid"
}

init_pid() { live_pid "$STATE/$1/init.stat" /proc; }
host_stopped() { ! init_pid "$1" >/dev/null; }
running_pid() { init_pid "$1" || die "$1 is not running"; }

on() { # HOST CMD...
  local host=$1 pid
  shift
  pid=$(running_pid "$host") || exit
  (
    join_cgroups "$host"
    # shellcheck disable=SC2016 # expanded on the host
    exec env -i PATH="$HOST_PATH" HOME="$HOST_HOME" TMPDIR="$HOST_TMP" LANG=C.UTF-8 \
      PYTHONDONTWRITEBYTECODE=1 nsenter --target "$pid" --net --mount --pid --uts --ipc --cgroup \
      sh -c 'cd "$1" 2>/dev/null; shift; exec "$@"' "$host" "$PWD" "$@"
  )
}

# With the caller's files and pids, but the host's network.
on_network() { # HOST CMD...
  local pid
  pid=$(running_pid "$1") || exit
  env -i PATH="$HOST_PATH" nsenter --target "$pid" --net "${@:2}"
}

daemon_pid() { # HOST NAME; the pid as HOST sees it
  local init
  init=$(init_pid "$1") && live_pid "/proc/$init/root$HOST_RUN/$2.stat" "/proc/$init/root/proc"
}

daemon_stopped() { ! daemon_pid "$@" >/dev/null; }

start_daemon() { # HOST NAME CMD...
  local host=$1 name=$2
  shift 2
  [[ $name =~ ^[[:alnum:]][[:alnum:]_.-]*$ ]] || die "'$name' is not a usable name for a daemon"
  daemon_stopped "$host" "$name" || die "$name is already running on $host"
  # A shell makes its background jobs ignore INT and QUIT; env undoes that.
  # shellcheck disable=SC2016 # expanded on the host
  on "$host" bash -c '
    type -P "$2" >/dev/null || { echo "cluster: no program $2 on $HOSTNAME" >&2; exit 1; }
    env --default-signal setsid "${@:2}" </dev/null &>>"$1" &
    cat "/proc/$!/stat" >"$0" 2>/dev/null || true
  ' "$HOST_RUN/$name.stat" "/var/log/$name.log" "$@"
}

signal_daemon() { # HOST NAME [SIGNAL]
  local signal=${3:-TERM} pid
  pid=$(daemon_pid "$1" "$2") || die "$2 is not running on $1"
  on "$1" kill -s "${signal#SIG}" "$pid"
  case ${signal#SIG} in
    TERM | INT | KILL | 15 | 2 | 9) retry "$2 to end on $1" daemon_stopped "$1" "$2" ;;
  esac
}

end_daemon() { daemon_stopped "$@" || signal_daemon "$@" KILL; }

# Like retry, but gives up as soon as the daemon has died.
await_daemon() { # HOST NAME CMD...
  retry "$2 on $1" dead_or "$@"
  if daemon_stopped "$1" "$2"; then die "$2 died on $1: $(tail -n 5 "$STATE/$1/log/$2.log")"; fi
}

dead_or() { daemon_stopped "$1" "$2" || "${@:3}"; }

start_host() { # HOST
  local host=$1 dir=$STATE/$1 holder
  host_stopped "$host" || die "$host is already running"
  stop_host "$host" # clears what is left if its init died
  mkdir -p "$dir"/{lib,log}
  if [[ $host != cp ]]; then make_cgroups "$host"; fi
  (
    join_cgroups "$host"
    cd /
    exec env -i PATH="$HOST_PATH" CLUSTER_STATE="$STATE" setsid \
      unshare --net --mount --pid --uts --ipc --cgroup --fork "$SELF" _init "$host"
  ) </dev/null &>>"$dir/log/init.log" &
  holder=$!
  until [[ -e $dir/started ]]; do
    kill -0 "$holder" 2>/dev/null || die "$host did not start: $(tail -n 5 "$dir/log/init.log")"
    sleep 0.02
  done
}

stop_host() { # HOST
  local dir=$STATE/$1 pid cgroup boot_id
  if pid=$(init_pid "$1"); then
    kill -KILL "$pid"
    retry "$1 to stop" host_stopped "$1"
  fi
  if [[ -f $dir/cgroups ]]; then
    while read -r cgroup; do retry "$cgroup to empty" remove_cgroup "$cgroup"; done <"$dir/cgroups"
  fi
  # A unit with PrivateTmp= keeps folders in the shared /tmp, named after its host's boot.
  if [[ -s $dir/boot_id ]]; then
    boot_id=$(<"$dir/boot_id")
    rm -rf --one-file-system {,/var}/tmp/systemd-private-"${boot_id//-/}"-*
  fi
  rm -f "$dir"/{init.stat,cgroups,started,boot_id}
}
