# Installs what one folder's manifests require, with the project's own tool. Arguments: the ecosystem and the folder.
cd -- "$2" 2>/dev/null || exit 0
unset UV_OFFLINE UV_NO_SYNC UV_FROZEN UV_LOCKED

uses() {
    [ -e "$2" ] || grep -qE "\"packageManager\" *: *\"$1@" package.json
}

case $1 in
python)
    python=$(command -v python || command -v python3) || exit 0
    exec "$python" "$SHOAL_PREPARATION/install_python.py" "$SHOAL_PREPARATION/plan.json" "$2"
    ;;
node)
    [ -e package.json ] || exit 0
    if uses pnpm pnpm-lock.yaml; then
        # The checkout's node_modules names the user's own store, so pnpm wants to make it again.
        exec pnpm install --no-frozen-lockfile --config.confirmModulesPurge=false --reporter=append-only
    elif uses yarn yarn.lock; then
        YARN_ENABLE_IMMUTABLE_INSTALLS=false exec yarn install
    elif uses bun bun.lock; then
        exec bun install
    fi
    [ -e package-lock.json ] || [ -e npm-shrinkwrap.json ] || export npm_config_package_lock=false
    exec npm install --no-audit --no-fund --loglevel=error
    ;;
cargo)
    [ ! -e Cargo.toml ] || exec cargo fetch --quiet
    ;;
go)
    [ ! -e go.mod ] || exec go mod download
    ;;
esac
