# Builds one group of compiled extensions from a workspace's sources. It starts at the workspace's root.
# Arguments: the group's folder in $SHOAL_PREPARATION, the project's folder, the builder, and `anew` to build anyway.
files=$SHOAL_PREPARATION/$1
mapfile -t binaries <"$files/binaries"
mapfile -t patterns <"$files/patterns"
mapfile -t sources < <(git -c core.quotePath=false ls-files -co --exclude-standard -- "${patterns[@]}" | sort -u)

is_as_the_user_built_it() {
    [ "${#sources[@]}" = "$(wc -l <"$files/sums")" ] && sha1sum -c --status "$files/sums" 2>/dev/null
}

if [ -e "$files/cannot-build" ] || { [ -z "$4" ] && is_as_the_user_built_it; }; then
    for binary in "${binaries[@]}"; do
        cmp -s "$files/built/$binary" "$binary" || install -D "$files/built/$binary" "$binary" || exit
    done
    exit 0
fi

rm -f -- "${binaries[@]}" || exit
log=$(mktemp)
(
    cd -- "$2" || exit
    if [ "$3" = node-gyp ]; then
        # Without the headers that came with node, node-gyp would download them.
        prefix=$(node -p 'path.resolve(fs.realpathSync(process.execPath), "../..")') || exit
        [ ! -e "$prefix/include/node/node.h" ] || export npm_config_nodedir=$prefix
        npm exec --offline --loglevel=error -c 'node-gyp rebuild --loglevel=error'
    else
        python=$(command -v python || command -v python3) || { echo "There is no Python on PATH."; exit 1; }
        "$python" "$SHOAL_PREPARATION/build_python.py" "$files" "$3"
    fi
) >"$log" 2>&1
code=$?

# A build may catch the compiler's error and go on without the extension, whose tests then skip.
lacking=
# A Python module also works when it is no longer compiled.
mapfile -t sources < <(printf '%s\n' "${sources[@]}" | grep -v '\.py$')
for binary in "${binaries[@]}"; do
    name=${binary##*/}
    name=${name%%.*}
    for built in "$(dirname -- "$binary")/$name".*; do
        [[ -e $built && $built =~ \.(so|node)$ ]] && continue 2
    done
    if [[ " ${sources[*]/#//} " == *"/$name."* ]] || grep -qiE '\berror\b' "$log"; then
        lacking+=" $name"
    fi
done
if [ "$code" != 0 ] || [ -n "$lacking" ]; then
    tail -n 60 "$log"
    echo "The compiled extension${lacking} does not build."
    code=1
fi
rm -f "$log"
exit "$code"
