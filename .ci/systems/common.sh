# What the scripts beside this one share. Each sets `system`, and defines `set_up` and `build_wheel`.
set -euo pipefail
cd "$(dirname "$0")/../.."
export ORT_DISABLE_TELEMETRY=1 PIP_QUIET=1 PIP_ROOT_USER_ACTION=ignore
home=$PWD/build/$system
tools=$PWD/build/cross-tools
python_version=3.13 # on Windows before 3.13, Dask waits for a clock that is coarser than Wine's

install_debian_packages() {
  dpkg --status "$@" >/dev/null 2>&1 && return
  local as_root
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# Usage: install_python FOLDER PLATFORM [PACKAGE ...]
install_python() {
  command -v micromamba >/dev/null || { echo "This needs micromamba on the PATH." >&2; exit 1; }
  micromamba create --yes --override-channels --channel conda-forge \
    --prefix "$1" --platform "$2" "python=$python_version" "${@:3}" >/dev/null
}

# Unlike pip, uv chooses the dependencies for the other system, and not for this one.
# Usage: install_packages PLATFORM FOLDER ARGUMENT ...
install_packages() {
  "$tools/bin/uv" pip install --quiet --python "$tools/bin/python" --only-binary :all: --compile-bytecode \
    --python-platform "$1" --target "$2" "${@:3}"
}

# Zig is Clang and libc++, with the headers of macOS and of every glibc.
# Usage: install_clang TARGET
install_clang() {
  "$tools/bin/uv" pip install --quiet --python "$tools/bin/python" --target "$home/zig" ziglang==0.15.2
  local zig=$home/zig/ziglang/zig
  # Unlike Clang, it leaves the 512-bit registers out of AVX-512 unless it is asked for them.
  # For macOS, its linker makes no bundle, and cannot read nanobind's list of Python's symbols.
  cat >"$home/c++" <<END
#!/bin/bash
[[ " \$* " == *" -mavx512f "* ]] && set -- "\$@" -mevex512
set -- "\${@/#-bundle/-shared}"
exec "$zig" c++ -target $1 "\${@/#-Wl,@*/-Wl,-undefined,dynamic_lookup}"
END
  printf '#!/bin/sh\nexec "%s" ar "$@"\n' "$zig" >"$home/ar"
  chmod +x "$home/c++" "$home/ar"
}

# The Python that drives the build has the version of the one that it builds for.
# Usage: cross_build PLATFORM CMAKE_SETTING ...
cross_build() {
  local settings=("${@:2}")
  rm -rf "$home/dist"
  _PYTHON_HOST_PLATFORM=$1 PATH=$tools/bin:$PATH "$tools/bin/python" -m pip wheel . --no-deps \
    --no-build-isolation --wheel-dir "$home/dist" --config-settings "build-dir=$home/build" \
    "${settings[@]/#/--config-settings=cmake.define.}"
}

prepare() {
  if [ ! -x "$tools/bin/uv" ]; then
    install_python "$tools" linux-64 pip
    "$tools/bin/python" -m pip install scikit-build-core nanobind cmake ninja uv
  fi
  if [ ! "$home/ready" -nt pyproject.toml ]; then
    rm -rf "$home"
    mkdir -p "$home"
    set_up
    touch "$home/ready"
  fi
  build_wheel
}

# Wine's programs cannot write to a file that they inherit, but they can to a pipe.
run() { "$home/python" "$@" </dev/null 2>&1 | cat; }

run_tests() { run -m pytest -q -p no:cacheprovider --numprocesses auto --dist loadgroup "$@"; }

# Each system writes its own, and reads all that are there.
exchange_pickles() {
  local host=${HOST_PYTHON:-.venv/bin/python}
  "$host" -m tests.estimators.exchange build/pickles >/dev/null
  run -m tests.estimators.exchange build/pickles
  "$host" -m tests.estimators.exchange build/pickles
}
