# Sourced by every check: strict mode, the repository root as the working directory, and ways to get tools.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/marline

# Runs a function while no other check is installing anything.
alone() {
    mkdir -p "$cache"
    (flock 9 && "$@") 9>"$cache/install.lock"
}

install_packages() {
    apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# Installs those of the named Debian packages that are missing.
need_packages() {
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    if ((${#missing[@]} > 0)); then
        alone install_packages "${missing[@]}"
    fi
}

has_rust_target() {
    [[ -d $(rustc --print target-libdir --target "$1") ]]
}

# install_conda_rust PREFIX VERSION TARGET
install_conda_rust() {
    local action=create
    [[ -d $1/lib/rustlib/$3 ]] && return
    if ! command -v micromamba >/dev/null; then
        echo "no Rust for $3: run 'rustup target add $3', or install micromamba" >&2
        return 1
    fi
    [[ -d $1/conda-meta ]] && action=install
    micromamba "$action" -q -y -p "$1" -c conda-forge "rust=$2" "rust-src=$2" "rust-std-$3=$2"
}

# Puts conda-forge's build of the oldest supported Rust first on PATH, with the standard library for a target.
use_conda_rust() {
    local version prefix
    version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    prefix=$cache/rust-$version
    alone install_conda_rust "$prefix" "$version" "$1"
    export PATH=$prefix/bin:$PATH
    # Two compilers in one directory would rebuild each other's work.
    export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/rust-$version
}

# Makes `cargo --target $1` work: with the Rust at hand if it has that target, else with conda-forge's.
need_rust_target() {
    has_rust_target "$1" || use_conda_rust "$1"
}

# Lets cargo build the standard library itself, given -Zbuild-std: with the Rust at hand if it has the source.
need_rust_source() {
    [[ -d $(rustc --print sysroot)/lib/rustlib/src/rust/library ]] || use_conda_rust "$(rustc --print host-tuple)"
    export RUSTC_BOOTSTRAP=1
}

# For a target that conda-forge lacks. Sets the array `std` to the arguments that cargo needs to have its library.
need_std() {
    std=()
    if ! has_rust_target "$1"; then
        need_rust_source
        std=(-Zbuild-std)
    fi
}

# Leaves out what a build that is run only once has no use for.
build_quickly() {
    export CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false CARGO_PROFILE_TEST_DEBUG=false
}

# cargo_stacks COMMAND ARGUMENT...: runs cargo on tests/stacks, with the versions that the library has locked.
cargo_stacks() {
    [[ tests/stacks/Cargo.lock -nt Cargo.lock ]] || cp Cargo.lock tests/stacks/
    cargo "$1" --manifest-path tests/stacks/Cargo.toml --target-dir "${CARGO_TARGET_DIR:-target}" "${@:2}"
}

# run_host_cases COMMAND...: runs each case of tests/programs/host.c, whose name goes last on the command line.
run_host_cases() {
    local name failed=0
    for name in unused fault-on-another-thread fault-after-close task-after-close timer-after-close; do
        if [[ $(timeout 120 "$@" $name) == passed ]]; then echo "$name: ok"; else echo "$name: FAILED" && failed=1; fi
    done
    return $failed
}
