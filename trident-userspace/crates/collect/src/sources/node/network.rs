//! Physical links. Bonds, bridges, VLANs and `veth` pairs would count their bytes again.

use std::path::{Path, PathBuf};

use super::devices::Kind;
use crate::host::sysfs::{attribute, entries};

pub const ETHERNET: Kind = Kind {
    name: "ethernet",
    series: &[("ethernet-received-bytes", "bytes"), ("ethernet-sent-bytes", "bytes")],
    find: links,
    increase: bytes::<1>,
};

pub const INFINIBAND: Kind = Kind {
    name: "infiniband",
    series: &[("infiniband-received-bytes", "bytes"), ("infiniband-sent-bytes", "bytes")],
    find: ports,
    // A port counts its data in words.
    increase: bytes::<4>,
};

fn links(sysfs: &Path) -> Vec<(String, Vec<PathBuf>)> {
    let is_physical = |link: &Path| {
        link.join("device").exists()
            && attribute(link, "type") == libc::ARPHRD_ETHER.to_string()
            && !entries(link).iter().any(|(name, _)| name.starts_with("lower_"))
    };
    let files = |link: &Path| ["rx", "tx"].map(|way| link.join(format!("statistics/{way}_bytes")));
    let links = entries(&sysfs.join("class/net")).into_iter();
    links.filter(|(_, at)| is_physical(at)).map(|(name, at)| (name, files(&at).into())).collect()
}

fn ports(sysfs: &Path) -> Vec<(String, Vec<PathBuf>)> {
    let mut ports = Vec::new();
    for (adapter, folder) in entries(&sysfs.join("class/infiniband")) {
        for (port, at) in entries(&folder.join("ports")) {
            let files = ["rcv", "xmit"].map(|way| at.join(format!("counters/port_{way}_data")));
            ports.push((format!("{adapter}/{port}"), files.into()));
        }
    }
    ports
}

/// `None` for an interval in which the totals were reset.
fn bytes<const UNIT: u64>(before: &[u64], now: &[u64]) -> Option<Vec<u64>> {
    (0..2).map(|at| now.get(at)?.checked_sub(*before.get(at)?)?.checked_mul(UNIT)).collect()
}
