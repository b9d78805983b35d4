# shellcheck shell=bash
# Shared by the scripts that test with other people's tools. Source it with the binary's path as $1.

if [[ $# -ne 1 || ! -x $1 ]]; then
    echo "usage: $0 BINARY" >&2
    exit 2
fi
binary=$(realpath "$1")
here=$(dirname "$(realpath "$0")")
common=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
tools=$(realpath -m "${TOOLS:-target/outside}")
scratch=$(mktemp -d)
more_typescript=()
mkdir -p "$tools"

stop_jobs() {
    local pid
    for pid in $(jobs -pr); do kill "$pid" || true; done
    wait
}
trap 'stop_jobs; rm -rf "$scratch"' EXIT

# install_once MANIFEST FOLDER COMMAND...: the copy of the manifest comes last, so a failed install is tried again.
install_once() {
    local manifest=$1 folder=$2
    cmp -s "$manifest" "$folder/installed" && return
    rm -rf "$folder"
    mkdir -p "$folder"
    "${@:3}"
    cp "$manifest" "$folder/installed"
}

# The Inspector needs 22.19, and from 22.18 Node runs TypeScript as it is.
has_node() {
    node -e 'const [major, minor] = process.versions.node.split("."); process.exit(major * 100 + +minor < 2219 ? 1 : 0)' 2>/dev/null
}

install_packages() {
    cp "$here/package.json" "$packages"
    (cd "$packages" && npm install --no-audit --no-fund --ignore-scripts --loglevel=error)
}

# Installs the script's package.json in $packages, then checks its TypeScript there, where imports resolve.
# So it does with the files in $more_typescript.
prepare_node() {
    has_node || PATH=$tools/node/bin:$PATH
    has_node || micromamba create --quiet --yes --prefix "$tools/node" --channel conda-forge 'nodejs>=22.19,<23'
    hash -r
    packages=$tools/$(basename "$here")
    install_once "$here/package.json" "$packages" install_packages
    PATH=$packages/node_modules/.bin:$PATH
    rm -f "$packages"/*.ts
    cp "$here"/*.ts "${more_typescript[@]}" "$common/tsconfig.json" "$packages"
    tsc --noEmit --project "$packages"
    (cd "$here" && oxlint --deny-warnings --deny suspicious ./*.ts "${more_typescript[@]}" && prettier --print-width 120 --check ./*.ts "${more_typescript[@]}")
}

# Enters a fresh workspace that holds a copy of the script's policy, with a fresh state folder beside it.
enter_workspace() {
    local folder
    folder=$(mktemp -d -p "$scratch")
    export XDG_STATE_HOME=$folder/state
    mkdir "$folder/workspace"
    cd "$folder/workspace" || exit
    cp "$here/policy.toml" .
}

# listen COMMAND...: starts it in the background, and sets $url to the one that it prints.
listen() {
    local log
    log=$(mktemp -p "$scratch")
    "$@" >"$log" 2>&1 &
    for _ in {1..200}; do
        url=$(sed -n 's/.*listening on \(http:[^ ]*mcp\).*/\1/p' "$log")
        [[ -n $url ]] && return
        sleep 0.05
    done
    echo "$1 did not start listening:" | cat - "$log" >&2
    exit 1
}

serve_http() {
    export MCP_SHELL_HTTP_TOKEN=a-token-for-these-tests-and-nothing-else
    listen "$binary" --policy policy.toml --http 127.0.0.1:0
}
