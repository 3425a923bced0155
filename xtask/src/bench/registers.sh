#!/bin/busybox sh
# shellcheck shell=dash
# Runs on the rig, which counts each access to the PMU's registers. $cpu names its CPU.
set -eu
cd /sys/fs/cgroup
mkdir job outside
# Without a controller, perf cannot count for a cgroup.
echo +cpu >cgroup.subtree_control

# switches CGROUP PARTNER_CGROUP [TOOL...]: reads and writes for each switch, and switches a second.
switches() {
    own=$1 partner=$2
    shift 2
    sh -c 'echo 0 >"$0/cgroup.procs" && exec "$@"' "$own" \
        taskset -c 1 "$@" simload pingpong 100000 "$partner" |
        awk '{ printf "%s %s %s ", $6 + $8, $10, $1 }'
}

trident() {
    # QEMU runs the CPUs in turns, so a rotation started from another CPU would last milliseconds.
    taskset -c 1 trident-bpf --cgroup job --format json --log /tmp/log "$@" &
    until grep -qs header /tmp/log; do sleep 0.1; done
    # Wait until the quick rotation of counter sets, which a new job gets, is over.
    taskset -c 1 simload spin compute 1 job
    echo "$(switches job job)$(switches outside job)"
    kill $!
    wait $!
    tail -n 1 /tmp/log | grep -q '"ipc":[0-9]' || { echo "Nothing was counted." >&2 && exit 1; }
    rm /tmp/log
}

# Fails unless perf counted something.
counted() {
    grep -q '^[0-9]*,,instructions' /tmp/perf || { echo "perf counted nothing." >&2 && exit 1; }
    rm /tmp/perf
}

two=cycles,instructions
stat="perf stat -x, -o /tmp/perf -e $two"
all=$(trident)
pair=$(trident -e $two)
# shellcheck disable=SC2086
inherited=$(switches job job $stat --)
counted
for_cgroup="$stat -a -G job,job --"
# shellcheck disable=SC2086
cgroup="$(switches job job $for_cgroup)$(switches outside job $for_cgroup)"
counted

awk -F'|' -v cpu="${cpu:?}" '
    function verdict(is_met) { return is_met ? "met" : "missed" }
    BEGIN { printf "Register accesses per switch, on a simulated %s\n", cpu }
    BEGIN { printf "  %-38s%20s%20s\n", "", "inside a job", "boundary" }
    BEGIN { printf "  %-38s%10s%10s%10s%10s\n", "", "reads", "writes", "reads", "writes" }
    {
        cells = split($2, own, " ")
        printf "  %-38s%10.3f%10.3f", $1, own[1], own[2]
        if (cells > 3) printf "%10.3f%10.3f", own[4], own[5]
        printf "\n"
        reads[NR] = own[1]
        writes[NR] = own[2]
        rate[NR] = own[3]
    }
    END {
        printf "Inside a job, at most 0.15 reads: %s\n", verdict(reads[1] <= 0.15)
        # Sixteen rotations, each of which sets every counter anew, twice.
        printf "Writes for rotation, %.0f a second; at most 2,000: %s\n", writes[1] * rate[1], verdict(writes[1] * rate[1] <= 2000)
        printf "No writes where nothing rotates: %s\n", verdict(writes[2] == 0)
    }' <<END
trident-bpf, its default set|$all
trident-bpf -e $two|$pair
perf stat COMMAND, the same two|$inherited
perf stat -G, the same two|$cgroup
END
