# shellcheck shell=bash
# For scripts to source: installs Debian's packages, or says which are missing.

install_debian() {
  if ! command -v apt-get >/dev/null; then
    echo "$0: please install $* (these are Debian's names)" >&2
    exit 1
  fi
  local sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@"
}
