#!/usr/bin/env bash
# Runs smbtorture's smb2 suites on stock libtevent and on the drop-in, and compares
# each test's result. Too slow for `make test`; `make compare-smb2` builds what it needs.
#
#   compare-smb2.sh [SUITE...]      such as smb2.lease; by default all
#
# Many tests fail on stock too, and some only now and then. So a test whose results differ
# is run again, alone, and counts as a difference if the drop-in never gives what stock gave.
#
#   JOBS          servers at a time (12; they mostly sleep)
#   SUITE_LIMIT   seconds for one suite (300)
#   TOTAL_LIMIT   seconds for everything (720)
#
# Reports stay in target/samba/smb2. Exits with 1 on a difference, or else with 3 if time ran out.
set -euo pipefail
export LC_ALL=C
# shellcheck source=crates/tevring-tevent/tests/samba/setups.sh
source "$(dirname "$0")/setups.sh"

reports=$repository/target/samba/smb2
setups=(stock standard)
repeats=3
limit_each=${SUITE_LIMIT:-300}
# The first two wait for a person, and the last for a module that Debian does not ship.
left_out='hold-oplock|hold-sharemode|aio_delay'
slowest='oplock|lease|replay|notify|lock|multichannel|durable-.*|session'

# The slowest come first, so that the rest fill the gaps.
all_suites() {
    local suites
    suites=$(smbtorture --configfile=/dev/null --list | grep -oE '^smb2\.[^.]+' | sort -u |
        grep -vxE "smb2\.($left_out)")
    grep -xE "smb2\.($slowest)" <<<"$suites"
    grep -vxE "smb2\.($slowest)" <<<"$suites"
}

# Turns the report on NAME into lines of a test, a tab and a result. Tests may have spaces.
results_in() {
    awk -F ': ' -v OFS='\t' -v name="$1" '
        $1 == "test" { running = substr(name, length(name) - length($2)) == "." $2 ? name : name "." $2 }
        $1 ~ /^(success|failure|error|skip)$/ && running { print running, $1; running = "" }
        END { if (running) print running, "unfinished" }' "$2"
}

# With inotify on, smbd reports some changes twice, and smb2.notify often miscounts or hangs.
settings_for() {
    case $1 in
    smb2.notify | smb2.notify.*) echo "kernel change notify = no" ;;
    smb2.change_notify_disabled*) echo "change notify = no" ;;
    smb2.kernel-oplocks*) echo "kernel oplocks = yes" ;;
    esac
}

# run_one ROUND SETUP NAME, on a server of its own.
run_one() {
    local report=$reports/$1/$2/$3 limit=$((${TOTAL_LIMIT:-720} - SECONDS)) status=0
    mkdir -p "${report%/*}"
    ((limit < limit_each)) || limit=$limit_each
    if ((limit > 0)); then
        SMB_EXTRA_GLOBAL=$(settings_for "$3") \
            with_smbd "$2" "$here/torture.sh" "$limit" "$3" >"$report.log" 2>&1 || status=$?
        results_in "$3" "$report.log" >"$report.results"
    fi
    ((status != 125)) || printf '%s\tsmbd-failed\n' "$3" >>"$report.results"
    ((limit > 0 && status != 124)) || echo "$3" >>"$reports/out-of-time"
}

# run_round ROUND NAME...
run_round() {
    local name setup
    for name in "${@:2}"; do
        for setup in "${setups[@]}"; do
            while (($(jobs -rp | wc -l) >= ${JOBS:-12})); do wait -n || true; done
            run_one "$1" "$setup" "$name" &
        done
    done
    wait
}

# results ROUND_PATTERN SETUP
results() {
    find "$reports" -path "$reports/$1/$2/*.results" -exec cat {} + | sort -u
}

outcomes() {
    results '*' "$1" | awk -F '\t' -v test="$2" '$1 == test { print $2 }'
}

renice --priority 19 --pid $$ >/dev/null
obstacle=$(obstacle_to io_uring)
if [[ -z $obstacle ]]; then setups+=(io_uring); else echo "SKIPPED io_uring: $obstacle"; fi
if (($#)); then suites=("$@"); else mapfile -t suites < <(all_suites); fi
rm -rf "$reports"
mkdir -p "$reports"

run_round first "${suites[@]}"
[[ -n $(results first stock) ]] || { echo "no test ran; see $reports" >&2 && exit 2; }
for setup in "${setups[@]}"; do
    echo "$setup: $(results first "$setup" | cut -f2 | sort | uniq -c | xargs)"
done

mapfile -t suspects < <(
    for setup in "${setups[@]:1}"; do
        comm -3 <(results first stock) <(results first "$setup")
    done | sed 's/^\t//' | cut -f1 | sort -u
)
# One test that hangs must not use up the time of the others.
limit_each=60
for ((round = 1; round <= repeats; round++)); do
    run_round "again-$round" "${suspects[@]}"
done

differences=0
for test in "${suspects[@]}"; do
    verdict=unsteady
    summary=
    for setup in "${setups[@]}"; do
        seen=$(outcomes "$setup" "$test")
        summary+=" $setup=$(paste -sd, <<<"${seen:-none}")"
        if [[ $seen == *smbd-failed* ]] || ! grep -qFxf <(outcomes stock "$test") <<<"$seen"; then
            verdict=DIFFERENT
        fi
    done
    [[ $verdict == unsteady ]] || ((++differences))
    echo "$verdict $test:$summary"
done

echo "${#suites[@]} suites, $differences differences"
[[ ! -f $reports/out-of-time ]] || echo "out of time: $(sort -u "$reports/out-of-time" | paste -sd ' ')"
((differences == 0)) || exit 1
[[ ! -f $reports/out-of-time ]] || exit 3
