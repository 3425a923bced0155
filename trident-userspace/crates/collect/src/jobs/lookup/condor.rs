//! Describes an `HTCondor` job from its job ad. The job chooses that file and can write to it, so
//! it is read with the job's own rights, and is never trusted on who may read the results.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use procfs::process::Process;
use trident_core::model::Batch;
use trident_files::rights::Rights;
use trident_symbols::Root;

use super::{Description, Origin, amount, environment, name, processes};

/// Far above any real ad.
const MAX_BYTES: u64 = 1 << 20;

pub fn look_up(folder: &Path) -> Option<Description> {
    let batch = processes(folder).iter().find_map(|process| describe(&read_ad(process)?))?;
    Some(Description { origin: Origin::Job, batch })
}

fn read_ad(process: &Process) -> Option<String> {
    let environment = environment(process);
    let path = OsStr::from_bytes(environment.get("_CONDOR_JOB_AD")?);
    // A set-user-id program has the job's environment, but more rights than the job.
    process.auxv().ok()?.get(&libc::AT_SECURE).filter(|secure| **secure == 0)?;
    let status = process.status().ok()?;
    let user = Rights { uid: status.ruid, gid: status.rgid, groups: status.groups };
    // The job may have mounts of its own.
    let file = Root::of(process.pid.cast_unsigned(), user).ok()?.open(path.as_ref()).ok()?;
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// Parses lines like `Owner = "alice"`, whose names may have any letter case. Only literal values
/// are taken, as a request can be an expression.
fn describe(ad: &str) -> Option<Batch> {
    let pairs = ad.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split_once('='));
    let ad: HashMap<_, _> =
        pairs.map(|(key, value)| (key.trim().to_lowercase(), value.trim())).collect();
    let text = |key: &str| name(ad.get(key)?.strip_prefix('"')?.strip_suffix('"')?);
    let number = |key: &str| amount(ad.get(key)?);
    let process: u32 = ad.get("procid")?.parse().ok()?;
    let mebibytes = number("memoryprovisioned").or(number("requestmemory"));
    Some(Batch {
        id: Some(format!("{}.{process}", number("clusterid")?)),
        title: text("jobbatchname"),
        user: text("owner"),
        account: text("acctgroup").or(text("accountinggroup")),
        cpus: number("cpusprovisioned").or(number("requestcpus")).map(f64::from),
        memory_bytes: mebibytes.map(|mebibytes| u64::from(mebibytes) << 20),
        ..Batch::default()
    })
}

#[cfg(test)]
mod tests {
    use super::describe;

    #[test]
    fn an_ad_gives_its_literal_values_however_it_is_spelt() {
        let ad = "\u{feff}CLUSTERID=12\r\n\r\n  ProcId = 0\r\nOwner = \"a = b\"\r\n\
                  RequestCpus = 8\r\nRequestMemory = ifThenElse(MemoryUsage =!= undefined,1,2)";
        let batch = describe(ad).unwrap();
        assert_eq!((batch.id.as_deref(), batch.user.as_deref()), (Some("12.0"), Some("a = b")));
        assert_eq!((batch.cpus, batch.memory_bytes), (Some(8.0), None));
    }

    #[test]
    fn an_id_is_two_numbers_and_a_name_is_short() {
        assert_eq!(describe("ClusterId = ../../etc\nProcId = 0"), None);
        let long = format!("ClusterId = 1\nProcId = 0\nOwner = \"{}\"", "x".repeat(99_999));
        assert_eq!(describe(&long).unwrap().user.unwrap().len(), 128);
    }
}
