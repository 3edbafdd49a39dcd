# shellcheck shell=sh
# These add standin's settings to those that are already set.

# OURS THEIRS...: prints the name of a file that holds them all, ours last.
standin_files() (
    ours=$1 joined='' seen=''
    for file in "$@"; do
        if [ "$file" = "$ours" ] || [ "$file" = "$seen" ] || [ ! -f "$file" ]; then continue; fi
        [ -n "$joined" ] || joined=$(mktemp 2>/dev/null) || break
        { cat -- "$file" || :; echo; } >>"$joined"
        seen=$file
    done
    if [ -n "$joined" ] && cat -- "$ours" >>"$joined"; then ours=$joined; fi
    printf %s "$ours"
)

# PROXIED: prints the entries of no_proxy that take none of those hosts away from the proxy.
standin_hosts() (
    rest="${no_proxy-},${NO_PROXY-},"
    while [ -n "$rest" ]; do
        entry=${rest%%[, ]*} rest=${rest#*[, ]}
        name=${entry#\*} && name=${name#.}
        case $name in *:*:*) ;; *) name=${name%:*} ;; esac
        case " $1 " in *[.\ ]"$name "*) continue ;; esac
        [ -z "$name" ] || printf %s, "$entry"
    done
)

# OURS THEIRS: prints the entries of both, each once.
standin_list() (
    list=$1 rest=$2
    while [ -n "$rest" ]; do
        entry=${rest%%,*} rest=${rest#*,}
        case ",$list," in *,"$entry",*) ;; *) list=${list:+$list,}$entry ;; esac
    done
    printf %s "$list"
)

# THEIRS OURS STORE: the last of an option wins. STORE undoes their settings for another trust store.
standin_options() {
    case $1 in
    *"$2"*) printf %s "$1" ;;
    *javax.net.ssl.trustStore*) printf %s "$1 $2 $3" ;;
    *) printf %s "${1:+$1 }$2" ;;
    esac
}

# KEY VALUE
standin_git() {
    case ${GIT_CONFIG_COUNT-} in '' | *[!0-9]*) GIT_CONFIG_COUNT=0 ;; esac
    export "GIT_CONFIG_KEY_$GIT_CONFIG_COUNT=$1" "GIT_CONFIG_VALUE_$GIT_CONFIG_COUNT=$2"
    export GIT_CONFIG_COUNT=$((GIT_CONFIG_COUNT + 1))
}
