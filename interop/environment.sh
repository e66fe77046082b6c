# shellcheck shell=bash
# Sourced by run, isolate and lint: installs the pinned Python tools, puts them on PATH and builds the drivers.

interop=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
export INTEROP_CACHE=${INTEROP_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/apogee-interop}
export PYTHONPATH=$interop PYTHONPYCACHEPREFIX=$INTEROP_CACHE/pycache

venv=$INTEROP_CACHE/venv
if ! cmp -s "$interop/requirements.txt" "$venv/requirements.txt"; then
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check -r "$interop/requirements.txt"
  cp "$interop/requirements.txt" "$venv/"
fi
PATH=$venv/bin:$PATH

python -m harness.build

# Exports APOGEE_BIN: the one that was given, or else a fresh release build.
find_apogee() {
  if [[ -z ${APOGEE_BIN:-} ]]; then
    cargo build --release --manifest-path "$interop/../Cargo.toml"
    APOGEE_BIN=${CARGO_TARGET_DIR:-$interop/../target}/release/apogee
  fi
  APOGEE_BIN=$(realpath -e "$APOGEE_BIN")
  export APOGEE_BIN
}
