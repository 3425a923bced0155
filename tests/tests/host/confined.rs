//! Runs the collector as another user, or in an altered environment that no other process sees.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    process::Command,
};

use tempfile::TempDir;
use trident_tests::Process;

/// The uid and gid of `nobody`.
pub const NOBODY: u32 = 65534;

/// Runs `inner` with the same environment, as the last arguments of `outer`.
pub fn under(outer: &[&str], inner: &Command) -> Command {
    let mut command = Command::new(outer[0]);
    command.args(&outer[1..]).arg(inner.get_program()).args(inner.get_args());
    for (name, value) in inner.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command
}

/// Runs `inner` after the shell commands in `setup`, in a mount namespace of its own.
pub fn after(setup: &str, inner: &Command) -> Command {
    let script = format!(r#"{setup} && exec "$@""#);
    under(&["unshare", "--mount", "--propagation=private", "sh", "-c", &script, "sh"], inner)
}

/// A folder that any user may read, holding a copy of `trident-bpf`.
pub fn public_copy() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    // If this process made the copy, another test's child could inherit the open file, and running
    // the copy would fail with ETXTBSY.
    let mut install = Command::new("install");
    install.arg(trident_tests::trident_path()).arg(folder.path().join("trident-bpf"));
    Process::run(&mut install).expect_status(0);
    folder
}
