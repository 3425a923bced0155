//! Who can read the recording.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use trident_tests::{Folder, set_mode, trident};

#[test]
fn a_private_file_on_stdin_makes_a_private_recording() {
    let folder = Folder::new();
    let mode = |name: &str| folder.path(name).metadata().unwrap().permissions().mode();
    let import = |count: u32, source: u32, options: &str| {
        let path = folder.path("counts");
        fs::write(&path, format!("{count},,cs,9,100.00,,\n")).unwrap();
        set_mode(&path, source);
        let mut command = trident(&format!("import - {options}"));
        let ended = command.current_dir(&folder).stdin(File::open(path).unwrap()).output().unwrap();
        assert!(ended.status.success(), "{ended:?}");
    };
    import(1, 0o600, "-o private.trident");
    assert_eq!(mode("private.trident") & 0o777, 0o600);

    folder.write("by-umask", "");
    import(2, 0o644, "-o open.trident");
    assert_eq!(mode("open.trident") & 0o044, mode("by-umask") & 0o044);
    import(3, 0o600, "-o open.trident --append");
    assert_eq!(mode("open.trident") & 0o004, 0);
}
