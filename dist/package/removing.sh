#!/bin/sh
# Before a removal or an upgrade: dpkg's prerm, and rpm's %preun. Recordings and summaries stay.
set -eu

case "$1" in
remove | 0)
    if [ -d /run/systemd/system ]; then systemctl stop trident-bpf.service; fi
    if command -v systemctl >/dev/null; then systemctl disable trident-bpf.service; fi
    install -D -m 644 /dev/null /var/lib/trident-bpf/.removed
    ;;
esac
