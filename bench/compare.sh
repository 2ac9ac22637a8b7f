# Sourced by the benchmarks that set `runners`, and define `measure RUNNER WORKLOAD`.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Noise only ever adds time, so the minimum is the steadiest figure.
best() { sort -n "$scratch/$workload.$1" | head -1 | grep . || echo -; }

ratio() {
    awk -v first="$(best "$1")" -v second="$(best "$2")" \
        'BEGIN { print (first + 0 && second + 0) ? sprintf("%.2f", first / second) : "-" }'
}

# usage: compare PEER ROUNDS WORKLOAD...
compare() {
    printf '%-15s' workload "${runners[@]}"
    echo "ours / $1"
    for workload in "${@:3}"; do
        for _ in $(seq "$2"); do
            for runner in "${runners[@]}"; do
                measure "$runner" "$workload" >>"$scratch/$workload.$runner" 2>/dev/null
            done
        done
        printf '%-15s' "$workload"
        for runner in "${runners[@]}"; do printf '%-15s' "$(best "$runner")"; done
        echo "$(ratio lua5.4 "$1"), $(ratio luajit "$1")"
    done
}
