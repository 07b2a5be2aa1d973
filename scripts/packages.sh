# shellcheck shell=bash
# Installs Debian packages. Sourced by the other scripts.

# shellcheck disable=SC2034 # The scripts that source this use them.
{
  build_packages=(g++ cmake ninja-build ccache libhwy-dev libfmt-dev zlib1g-dev libprotobuf-dev
    protobuf-compiler libsnappy-dev libisal-dev libre2-dev libfarmhash-dev libhighwayhash-dev
    libicu-dev libjpeg62-turbo-dev libpng-dev python3-dev python3-venv)

  # Without these there is no model server, no parameter servers and no synchronous hosts.
  optional_packages=(libcpp-httplib-dev nlohmann-json3-dev pkg-config libgrpc-dev libopenmpi-dev
    openmpi-bin)
  # oneDNN is only the benchmark's yardstick. Clusters' tests make namespaces and certificates.
  test_packages=("${optional_packages[@]}" libgtest-dev libgmock-dev libbenchmark-dev libdnnl-dev
    iproute2 openssl)
  sanitizer_packages=(clang-19 libclang-rt-19-dev llvm-19)
}

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
  say "$@"
  exit 1
}

# install_packages NAME... installs those that are missing.
install_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    say "there is no apt here, so nothing is installed for you."
    say "going on, in the hope that you have what Debian calls: $*"
    return
  fi

  local package missing=()
  for package; do
    if [[ $(dpkg-query --show --showformat='<${db:Status-Status}>' "$package" 2>/dev/null) != \
      *'<installed>'* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]} > 0)) || return 0

  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=120)
  local by_hand="apt-get update && apt-get install ${missing[*]}"
  if ((EUID == 0)); then
    say "installing ${missing[*]}"
  elif command -v sudo >/dev/null; then
    say "installing ${missing[*]} (with sudo)"
    sudo true || die "sudo was refused. Run this as root, then try again: $by_hand"
    apt=(sudo "${apt[@]}")
  else
    die "packages are missing and there is no sudo. Run this as root, then try again: $by_hand"
  fi
  # One unreachable source fails the update, though the others may have all that is needed.
  "${apt[@]}" update >&2 || say "could not update every package list; trying with what there is"
  "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >&2 ||
    die "could not install ${missing[*]}; apt's reason is above"
}
