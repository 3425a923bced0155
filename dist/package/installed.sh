#!/bin/sh
# After an installation or an upgrade: dpkg's postinst, and rpm's %post.
set -eu

/usr/share/trident-bpf/prometheus/make-token

# A removal leaves this file, because dpkg reports the next installation as an upgrade.
removed=/var/lib/trident-bpf/.removed
action=try-restart
if [ "$1:${2:-}" = configure: ] || [ "$1" = 1 ] || [ -e $removed ]; then
    action=start
    rm -f $removed
    if command -v systemctl >/dev/null; then systemctl --no-reload enable trident-bpf.service; fi
fi

# systemd is not running while a node's image is being built.
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    # Debian's helper also heeds policy-rc.d.
    starter=$(command -v deb-systemd-invoke || echo systemctl)
    "$starter" $action trident-bpf.service ||
        echo "trident-bpf did not start; see: journalctl -u trident-bpf" >&2
fi
