#!/bin/busybox sh
# shellcheck shell=dash
# A guest's first process: mounts what a host would have, runs /command and reports its status.
set -eu

/bin/busybox --install -s /bin
export PATH=/bin:/usr/bin HOME=/root TERM=dumb
export TRIDENT_GUEST=1 TRIDENT_BIN=/bin/trident-bpf TRIDENT_WORKLOAD=/bin/workload

mkdir -p /dev /proc /root /sys /tmp
chmod 1777 /tmp
mount -t devtmpfs devtmpfs /dev
mkdir -m 1777 /dev/shm
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t tracefs tracefs /sys/kernel/tracing
hostname localhost
ip link set lo up
stty -onlcr

mount_v1() {
    mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
    awk '!/^#/ && $4 == 1 { print $1 }' /proc/cgroups | while read -r controller; do
        mkdir "/sys/fs/cgroup/$controller"
        mount -t cgroup -o "$controller" cgroup "/sys/fs/cgroup/$controller" 2>/dev/null || {
            echo "This kernel has no v1 $controller controller."
            rmdir "/sys/fs/cgroup/$controller"
        }
    done
}

# The kernel passes on the parameters that it does not know, as variables.
case "${trident_cgroups:?}" in
v1) mount_v1 ;;
v2) mount -t cgroup2 cgroup2 /sys/fs/cgroup ;;
hybrid)
    mount_v1
    mkdir /sys/fs/cgroup/unified
    mount -t cgroup2 cgroup2 /sys/fs/cgroup/unified
    ;;
esac

for module in /modules/*.ko; do
    [ ! -f "$module" ] || insmod "$module"
done

status=0
sh /command </dev/null || status=$?
echo "trident-guest-exit-status=$status"

# The host stops the guest on reading that line. Power off in case the host is gone.
sleep 5
poweroff -f
