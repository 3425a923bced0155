//! Describes a Kubernetes pod from its folder of logs, which is named `NAMESPACE_NAME_UID`.

use std::fs;
use std::path::Path;

use trident_core::model::Batch;

use super::{Description, Origin, name};

const LOGS: &str = "/var/log/pods";

pub fn look_up(uid: &Path) -> Option<Description> {
    let mut folders = fs::read_dir(LOGS).ok()?.flatten();
    let batch = folders.find_map(|entry| describe(entry.file_name().to_str()?, uid))?;
    Some(Description { origin: Origin::Job, batch })
}

/// Neither a namespace nor a name can hold an underscore.
fn describe(folder: &str, uid: &Path) -> Option<Batch> {
    let (namespace, pod) =
        folder.strip_suffix(uid.to_str()?)?.strip_suffix('_')?.split_once('_')?;
    Some(Batch { title: name(pod), account: name(namespace), ..Batch::default() })
}

#[cfg(test)]
mod tests {
    use super::describe;

    #[test]
    fn a_pods_namespace_is_its_account() {
        let batch = describe("kube-system_coredns-5d78c_0a1b-2c", "0a1b-2c".as_ref()).unwrap();
        assert_eq!(batch.account.unwrap(), "kube-system");
        assert_eq!(batch.title.unwrap(), "coredns-5d78c");
        assert_eq!(describe("default_web_ffff-2c", "0a1b-2c".as_ref()), None);
    }
}
