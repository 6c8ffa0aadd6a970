#!/bin/sh
# Stands in for git inside the sandbox. git_overlay.py describes the directory that it reads.
overlays=${0%/*/*}
git=$overlays/real/git

directory=$PWD subcommand= previous=
for argument; do
    case $previous in
    -C) directory=$(cd "$directory" && cd "${argument:-.}" && pwd) || exec "$git" "$@" ;;
    -c | --namespace | --work-tree) ;;
    *)
        case $argument in
        --git-dir*) exec "$git" "$@" ;;
        -*) ;;
        *) subcommand=$argument && break ;;
        esac
        ;;
    esac
    previous=$argument
done 2>/dev/null
case ${GIT_DIR:+explicit}$subcommand in explicit* | init | clone) exec "$git" "$@" ;; esac

start_directory=$directory
until [ -e "$directory/.git" ] || [ "$directory" -ef / ] || [ ! -d "$directory" ]; do
    directory=$directory/..
done
for overlay in "$overlays"/[0-9]*; do
    [ "$overlay/work-tree" -ef "$directory" ] || continue
    [ -d "$overlay/common" ] && export GIT_COMMON_DIR="$overlay/common"

    # These subcommands print a blob without applying its diff driver.
    case $subcommand in show | cat-file)
        for argument; do
            case $argument in -*) continue ;; *:*) ;; *) continue ;; esac
            text=$("$git" -C "$start_directory" cat-file --textconv "$argument" 2>/dev/null |
                head -c 40 | tr -d '\0')
            [ "$text" = "skillkit hides this secret file." ] || continue
            echo "fatal: cannot read '$argument': $text" >&2
            exit 128
        done
        ;;
    esac

    # These subcommands read tracked files and need not change the index.
    case ${GIT_INDEX_FILE:+explicit}$subcommand in
    status | diff | diff-files | diff-index | ls-files | describe | grep) ;;
    *) break ;;
    esac
    [ -s "$overlay/secret-paths" ] || break
    index=$overlay/index.$$
    xargs -0 "$git" -C "$directory" --literal-pathspecs ls-files -z -- \
        <"$overlay/secret-paths" >"$index.paths"
    [ -s "$index.paths" ] || break
    (cd "$directory" && cp -p "$("$git" rev-parse --git-path index)" "$index")
    export GIT_INDEX_FILE="$index"
    "$git" -C "$directory" update-index -z --assume-unchanged --stdin <"$index.paths"
    "$git" "$@"
    exit_code=$?
    rm -f "$index" "$index.paths"
    exit $exit_code
done
exec "$git" "$@"
