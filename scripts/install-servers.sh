#!/usr/bin/env bash
# Gets the programs that the tests start, and any others named as arguments, unless they are already there.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH="$PWD/.servers/bin:$PATH:/usr/sbin$(printf ':%s' /usr/lib/postgresql/*/bin)"

has() { for name in "$@"; do command -v "$name" >/dev/null && return; done; return 1; }

missing=()
has redis-server || missing+=(redis-server)
has initdb || missing+=(postgresql)
has pgbouncer || missing+=(pgbouncer)
has nginx || missing+=(nginx)
has openssl || missing+=(openssl)
has chromium chromium-browser google-chrome || missing+=(chromium)
for name in "$@"; do has "$name" || missing+=("$name"); done
[ ${#missing[@]} -eq 0 ] && exit

echo "Installing ${missing[*]}"
if has apt-get && { [ "$(id -u)" -eq 0 ] || has sudo; }; then
  root=(env DEBIAN_FRONTEND=noninteractive)
  [ "$(id -u)" -eq 0 ] || root=(sudo "${root[@]}")
  "${root[@]}" apt-get update -qq
  "${root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
elif conda=$(command -v micromamba || command -v mamba || command -v conda) && [[ " ${missing[*]} " != *" chromium "* ]]; then
  "$conda" "$([ -d .servers ] && echo install || echo create)" -y -q -p "$PWD/.servers" --override-channels -c conda-forge "${missing[@]}"
else
  echo "Install these with your package manager, then run this again: ${missing[*]}" >&2
  exit 1
fi
