//! A task that changes its name.

use std::ffi::{CString, OsStr, OsString};
use std::time::Duration;

use anyhow::Result;

use crate::loops;

pub fn set(name: impl AsRef<OsStr>) -> Result<()> {
    Ok(rustix::thread::set_name(&CString::new(name.as_ref().as_encoded_bytes())?)?)
}

pub fn run(names: &[OsString]) -> Result<()> {
    for name in names {
        set(name)?;
        loops::spin(Duration::from_millis(150));
    }
    Ok(())
}
