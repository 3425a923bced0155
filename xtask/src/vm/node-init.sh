#!/bin/busybox sh
# shellcheck shell=dash
# A batch node's first process: adds /node to Debian's disk, and hands over to its systemd.
set -eu

/bin/busybox --install -s /bin
export PATH=/bin

mkdir -p /dev /disk
mount -t devtmpfs devtmpfs /dev
# The disk is found a moment after the kernel has started us.
until mount -t ext4 -o noatime /dev/nvme0n1 /disk 2>/dev/null; do sleep 1; done

# Slurm resolves no name while 127.0.0.1 is the only address (AI_ADDRCONFIG).
ip link set lo up
ip address add 127.0.0.2/8 dev lo

cp -R /node/. /command /disk
mount --move /dev /disk/dev
exec switch_root /disk /lib/systemd/systemd
