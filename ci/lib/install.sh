# shellcheck shell=bash
# Installers for apt, pip and conda-forge. Source it after tools.sh.
# shellcheck disable=SC2154

run_as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

can_use_apt() {
  has_command apt-get && { [ "$(id -u)" = 0 ] || has_command sudo; }
}

update_apt_once() {
  if [ -z "${is_apt_updated:-}" ]; then
    print_heading "Updating apt's package lists"
    # apt-get fails if one source is unreachable, but still updates the others.
    run_as_root apt-get update -qq || true
    is_apt_updated=1
  fi
}

# get_apt_version PACKAGE: prints the version that apt would install, and fails if there is none.
get_apt_version() {
  LC_ALL=C apt-cache policy -- "$1" | awk -v name="$1:" '
    /^[^ ]/ { is_match = $1 == name }
    is_match && $1 == "Candidate:" && $2 != "(none)" { print $2; found = 1 }
    END { exit !found }'
}

# install_from_apt PACKAGE...: installs every package, or fails and installs none.
install_from_apt() {
  local package missing=()
  has_command dpkg-query || return 1
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  [ "${#missing[@]}" -gt 0 ] || return 0
  can_use_apt || return 1
  update_apt_once
  for package in "${missing[@]}"; do
    get_apt_version "$package" >/dev/null || return 1
  done
  print_heading "Installing ${missing[*]}"
  run_as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# install_from_conda NAME SPEC...: installs into target/tools/NAME. Fails without micromamba.
install_from_conda() {
  local prefix=$tools/$1 action=create
  shift
  has_command micromamba || return 1
  [ ! -d "$prefix/conda-meta" ] || action=install
  print_heading "Installing $* from conda-forge"
  micromamba "$action" -y -q -p "$prefix" --override-channels -c conda-forge "$@" >/dev/null
}

# install_venv NAME PIP_ARGUMENT...: creates the virtual environment target/tools/NAME, unless it
# was created with the same arguments and Python version.
install_venv() {
  local prefix=$tools/$1 stamp
  shift
  stamp="$* in a venv of $(python3 --version)" || return 1
  [ "$(cat "$prefix/.installed" 2>/dev/null)" != "$stamp" ] || return 0
  python3 -c 'import ensurepip' 2>/dev/null || install_from_apt python3-venv || return 1
  print_heading "Installing $* with pip"
  python3 -m venv --clear "$prefix" &&
    "$prefix/bin/python" -m pip install -q --disable-pip-version-check "$@" &&
    echo "$stamp" >"$prefix/.installed"
}

# install_python_path NAME SPEC...: installs packages into target/tools/NAME, for use in PYTHONPATH.
install_python_path() {
  local prefix=$tools/$1 stamp
  shift
  stamp="$* for $(python3 --version)" || return 1
  [ "$(cat "$prefix/.installed" 2>/dev/null)" != "$stamp" ] || return 0
  python3 -m pip --version >/dev/null 2>&1 || install_from_apt python3-pip || return 1
  print_heading "Installing $* with pip"
  rm -rf "$prefix"
  PIP_ROOT_USER_ACTION=ignore python3 -m pip install -q --disable-pip-version-check --target "$prefix" "$@" &&
    echo "$stamp" >"$prefix/.installed"
}

# write_python_launcher COMMAND NAME: writes target/tools/bin/COMMAND, which runs that script of
# target/tools/NAME.
write_python_launcher() {
  # shellcheck disable=SC2016
  printf '#!/bin/sh\nprefix=$(dirname "$0")/../%s\nPYTHONPATH=$prefix${PYTHONPATH:+:$PYTHONPATH} exec "$prefix/bin/%s" "$@"\n' \
    "$2" "$1" >"$tools/bin/$1"
  chmod +x "$tools/bin/$1"
}
