# shellcheck shell=bash
# What the scripts share: the checkout's root, packages, and how to build.

root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
# shellcheck source=scripts/packages.sh
source "$root/scripts/packages.sh"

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

# configure PRESET [OPTION...]
configure() { (cd "$root" && cmake --preset "$@" --log-level=WARNING); }

venv=$root/.venv

# make_venv [EXTRA...] makes .venv hold the Python sources in place, with these optional parts.
# pip builds no C++ here: the extension is a target of the preset's tree, so it is compiled once.
make_venv() {
  local python=${PYTHON:-python3} extras stamp tools
  extras=$(IFS=, && echo "$*")
  stamp=$venv/installed-$(echo "$root $extras" | cat - "$root/pyproject.toml" | sha256sum | cut -c-16)
  [[ ! -e $stamp ]] || ! "$venv/bin/python" -c '' 2>/dev/null || return 0

  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    die "$python is not Python 3.11 or later; set PYTHON to one that is"
  if ! "$venv/bin/pip" --version 2>/dev/null | grep -qF "$venv/"; then
    "$python" -m venv --clear "$venv" || die "could not create $venv"
  fi
  local pip=("$venv/bin/python" -m pip install --quiet --disable-pip-version-check)
  mapfile -t tools < <("$venv/bin/python" -c 'import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)["build-system"]["requires"], sep="\n")' <"$root/pyproject.toml")
  "${pip[@]}" "${tools[@]}" >&2 || die "could not install ${tools[*]}; pip's reason is above"
  (cd "$root" && "${pip[@]}" --no-build-isolation --editable ".${extras:+[$extras]}" \
    --config-settings=wheel.cmake=false --config-settings=editable.mode=inplace) >&2 ||
    die "could not install the Python packages; pip's reason is above"
  touch "$stamp"
}

# configure_with_python PRESET
configure_with_python() {
  configure "$1" -DSHARDLOOP_PYTHON=ON "-DPython_EXECUTABLE=$venv/bin/python"
}

# link_extension PRESET makes the package use the extension that the preset has built.
link_extension() {
  ln -sfr "$root/build/$1/python/bindings/"_core.*.so "$root/python/shardloop/"
  # As an ordinary install does, so that imports are quick where Python may not write.
  "$venv/bin/python" -m compileall -q "$root/python/shardloop"
}
