//! Physical links. Bonds, bridges, VLANs and `veth` pairs are left out, since they would count the
//! same bytes again.

use std::path::Path;

use super::devices::{Found, Kind};
use crate::host::sysfs::{attribute, entries};
use crate::sources::SourceCheck;

pub struct Ethernet;

impl Kind for Ethernet {
    const NAME: &str = "ethernet";
    const SERIES: &[(&str, &str)] =
        &[("ethernet-received-bytes", "bytes"), ("ethernet-sent-bytes", "bytes")];
    const CHECKS: &[SourceCheck] = &[SourceCheck {
        name: "network",
        metrics: &["ethernet_received_bytes_per_second", "infiniband_received_bytes_per_second"],
        remedy: "In a container, use the host's network.",
    }];

    fn find(sysfs: &Path) -> Found {
        let is_physical = |link: &Path| {
            link.join("device").exists()
                && attribute(link, "type") == libc::ARPHRD_ETHER.to_string()
                && !entries(link).iter().any(|(name, _)| name.starts_with("lower_"))
        };
        let files =
            |link: &Path| ["rx", "tx"].map(|way| link.join(format!("statistics/{way}_bytes")));
        let links = entries(&sysfs.join("class/net")).into_iter().filter(|(_, at)| is_physical(at));
        links.map(|(name, at)| (name, files(&at).into())).collect()
    }

    fn increase(before: &[u64], now: &[u64]) -> Option<Vec<u64>> {
        bytes(before, now, 1)
    }
}

pub struct InfiniBand;

impl Kind for InfiniBand {
    const NAME: &str = "infiniband";
    const SERIES: &[(&str, &str)] =
        &[("infiniband-received-bytes", "bytes"), ("infiniband-sent-bytes", "bytes")];

    fn find(sysfs: &Path) -> Found {
        let mut ports = Vec::new();
        for (adapter, folder) in entries(&sysfs.join("class/infiniband")) {
            for (port, at) in entries(&folder.join("ports")) {
                let files = ["rcv", "xmit"].map(|way| at.join(format!("counters/port_{way}_data")));
                ports.push((format!("{adapter}/{port}"), files.into()));
            }
        }
        ports
    }

    /// A port counts its data in words of four bytes.
    fn increase(before: &[u64], now: &[u64]) -> Option<Vec<u64>> {
        bytes(before, now, 4)
    }
}

fn bytes(before: &[u64], now: &[u64], unit: u64) -> Option<Vec<u64>> {
    (0..2).map(|at| now.get(at)?.checked_sub(*before.get(at)?)?.checked_mul(unit)).collect()
}
