#!/bin/busybox sh
# shellcheck shell=dash
# Runs in the arm64 guest, whose clock advances a nanosecond for each instruction. So the time that
# switch-bench prints is the number of instructions in a switch.
set -eu
cd /sys/fs/cgroup
mkdir job outside
events=cycles,instructions

# switches CGROUP PARTNER_CGROUP [-- PARTNER_PREFIX...], with the command prefix in $tool. The tasks
# have a real-time policy, as the fair scheduler's own work varies by some 40 instructions.
switches() {
    own=$1 partner=$2
    shift 2
    # shellcheck disable=SC2086
    $tool switch-bench ping --real-time --cpu=0 --batches=2 --round-trips=2000 \
        --cgroup "$own" --partner-cgroup "$partner" "$@"
}

cases() {
    echo "$(switches job job) $(switches outside job) $(switches outside outside)"
}

# A tool that counted fewer than half of the job's instructions was not working.
counted() {
    [ "$1" -gt "$(echo "$bare" | awk '{ printf "%d", $1 * 4000 }')" ] ||
        { echo "Only $1 instructions were counted." >&2 && exit 1; }
}

trident() {
    tool=
    trident-bpf --cgroup job --format json -I 1m --log /tmp/log "$@" &
    until grep -qs header /tmp/log; do sleep 0.1; done
    cases
    kill $!
    wait $!
    counted "$(tail -n 1 /tmp/log | grep -o '"instructions":[0-9]*' | head -n 1 | cut -d: -f2)"
    rm /tmp/log
    # The kernel keeps perf's hooks in the scheduler for a second (`perf_sched_delayed`).
    sleep 2
}

tool=
# The first seconds after the boot are busy.
sleep 2
bare=$(cases)
ours=$(trident -e $events)
exact=$(trident -e $events --exact)
tool="switch-bench empty --"
empty=$(cases)

stat="perf stat -x, -e $events -o /tmp/perf --append"
# shellcheck disable=SC2086
inherited="$(tool="$stat --" switches job job) $(tool='' switches outside job -- $stat --)"
counted "$(awk -F, '$3 ~ /^instructions/ { n += $1 } END { printf "%d", n }' /tmp/perf)"
$stat -- sleep 1000 &
sleep 1
inherited="$inherited $(tool='' switches outside outside)"

awk -F'|' '
    function verdict(is_met) { return is_met ? "met" : "missed" }
    BEGIN { printf "Instructions per switch, on an emulated PMU counting '$events'\n" }
    BEGIN { printf "  %-30s%15s%15s%15s\n", "", "inside a job", "boundary", "bystanders" }
    {
        split($2, own, " ")
        printf "  %-30s", $1
        for (at = 1; at <= 3; at++) {
            if (NR == 1) bare[at] = own[at]
            added[NR, at] = own[at] - (NR == 1 ? 0 : bare[at])
            printf "%15.0f", added[NR, at]
        }
        printf "\n"
    }
    END {
        above = added[3, 3] - added[2, 3]
        printf "Inside a job, below the inherited counters: %s\n", verdict(added[3, 1] < added[5, 1])
        printf "Between bystanders, %.0f above the empty program; at most 60: %s\n", above, verdict(above <= 60)
    }' <<END
a bare switch|$bare
+ an empty program|$empty
+ trident-bpf|$ours
+   with --exact|$exact
+ perf stat COMMAND|$inherited
END
