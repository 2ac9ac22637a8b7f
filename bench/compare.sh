# Sourced by the benchmarks that set `runners`, and define `measure RUNNER WORKLOAD`.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Noise only ever adds time, so the minimum is the steadiest figure.
best() { sort -n "$scratch/$workload.$1" | head -1 | grep . || echo -; }

ratio() {
    awk -v peer="$(best "$1")" -v ours="$(best "$2")" \
        'BEGIN { print (peer + 0 && ours + 0) ? sprintf("%.1f", peer / ours) : "-" }'
}

# usage: compare PEER ROUNDS WORKLOAD...
compare() {
    printf '%-15s' workload "${runners[@]}"
    echo "$1 / ours"
    for workload in "${@:3}"; do
        for _ in $(seq "$2"); do
            for runner in "${runners[@]}"; do
                measure "$runner" "$workload" >>"$scratch/$workload.$runner" 2>/dev/null
            done
        done
        printf '%-15s' "$workload"
        for runner in "${runners[@]}"; do printf '%-15s' "$(best "$runner")"; done
        echo "$(ratio "$1" lua5.4), $(ratio "$1" luajit)"
    done
}
