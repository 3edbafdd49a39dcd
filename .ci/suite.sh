# What the suites that need other programs have in common. Sourced from the repository's root.

tools=${STANDIN_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/standin-ci}

fail() {
    echo "$0: $*" >&2
    exit 1
}

from_debian() {
    [ "$(id -u)" = 0 ] || fail "run this as root: it installs packages and makes network namespaces"
    for package; do
        dpkg-query --show --showformat '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' && continue
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
        return
    done
}

# from_conda_forge FOLDER PACKAGE...
from_conda_forge() {
    prefix=$tools/$1
    shift
    if [ "$(cat "$prefix/installed" 2>/dev/null)" != "$*" ]; then
        command -v micromamba >/dev/null || fail "micromamba is not on PATH: install it, to get $*"
        micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$@"
        echo "$*" >"$prefix/installed"
    fi
}

# Unpacks a package, with what it needs and this machine lacks, and installs nothing.
# unpack_from_debian FOLDER [--alone] PACKAGE
unpack_from_debian() {
    prefix=$tools/$1
    [ ! -e "$prefix/unpacked" ] || return 0
    apt-get update -qq
    if [ "$2" = --alone ]; then
        wanted=$3
    else
        wanted="$2 $(apt-get install --simulate --no-install-recommends "$2" | awk '/^Inst/ { print $2 }')"
    fi
    packages=$(mktemp -d)
    chown _apt "$packages"
    # shellcheck disable=SC2086
    (cd "$packages" && apt-get download -qq $wanted)
    mkdir -p "$prefix"
    for package in "$packages"/*.deb; do dpkg --extract "$package" "$prefix"; done
    rm -r "$packages"
    touch "$prefix/unpacked"
}

# Installed, OpenSSH's server would start a service.
unpack_sshd() {
    from_debian libwrap0
    unpack_from_debian sshd --alone openssh-server
}

# cargo passes when a filter matches nothing, as after a module is renamed.
# require_tests all|ignored FILTER...
require_tests() {
    which=
    [ "$1" = all ] || which=--ignored
    shift
    for filter; do
        case $filter in
        --nocapture) continue ;;
        -*) fail "$filter is not a filter: give parts of tests' names" ;;
        esac
        found=$(cargo test --quiet --locked --test it -- --list $which "$filter")
        echo "$found" | grep -q ': test$' || fail "no ${which:+ignored }test matches $filter"
    done
}

# Runs the ignored tests that match, in a network that has only a loopback and with a /run of
# their own, so that nothing they start can dial out or leave anything behind. There the tools are
# in /run/tools, since the tests' ordinary user may have no way to $tools.
# isolated SETUP_SCRIPT FILTER...
isolated() {
    setup=$1
    shift
    cargo test --locked --test it --no-run
    require_tests ignored "$@"
    tools=$tools unshare --net --mount sh -euc '
        ip link set lo up
        mount -t tmpfs tmpfs /run
        mkdir /run/tools
        mount --bind "$tools" /run/tools
        '"$setup"'
        exec cargo test --offline --test it -- --ignored --test-threads 1 "$@"' sh "$@"
}
