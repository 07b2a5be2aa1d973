# shellcheck shell=bash
# What the scripts share: the checkout's root, packages, and how to build.

root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
# shellcheck source=scripts/packages.sh
source "$root/scripts/packages.sh"

# With relative paths in its keys, ccache serves every checkout from the same results.
export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1

# Prints the comment that opens the running script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }

# One job for each core, as far as each can have 1.5 GiB, which the largest sources need.
job_count() {
  local kib limit file cores
  kib=$(awk '$1 == "MemAvailable:" { print $2 }' /proc/meminfo 2>/dev/null) || true
  : "${kib:=$((4 << 20))}"
  # A container sees the host's memory in /proc.
  for file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    if [[ -r $file ]] && limit=$(<"$file") && [[ $limit =~ ^[0-9]+$ ]]; then
      kib=$((limit / 1024 < kib ? limit / 1024 : kib))
    fi
  done
  # nproc would obey these, which are meant for other programs.
  cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  local fit=$((kib / (1536 << 10)))
  echo $((fit < 1 ? 1 : fit < cores ? fit : cores))
}

export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(job_count)}

# configure PRESET
configure() { (cd "$root" && cmake --preset "$1" --log-level=WARNING); }
