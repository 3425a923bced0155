//! `pause` and `resume`: lend every collector's counters to another profiler.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use crate::monitor::ControlFolder;

pub const CONTROL_DIR: &str = "/run/trident-bpf";

#[derive(Args)]
pub struct Arguments {
    /// Whose pause it is, such as a job's id; counting resumes when no pause is left
    #[arg(long, value_name = "ID", default_value = "manual", value_parser = key)]
    key: String,

    /// The collectors' --control-dir
    #[arg(long, value_name = "DIR", default_value = CONTROL_DIR)]
    control_dir: PathBuf,
}

#[derive(Args)]
pub struct ResumeArguments {
    #[command(flatten)]
    pause: Arguments,

    /// End every pause, whatever its key
    #[arg(long, conflicts_with = "key")]
    all: bool,
}

fn key(text: &str) -> Result<String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/');
    ensure!(
        is_plain && (1..=200).contains(&text.len()),
        "give 1 to 200 ASCII characters, without spaces or slashes"
    );
    Ok(text.to_owned())
}

pub fn pause(arguments: &Arguments) -> Result<u8> {
    let folder = ControlFolder::open(&arguments.control_dir)?;
    folder.hold(&arguments.key)?;
    notify_and_report(&folder)
}

pub fn resume(ResumeArguments { pause, all }: &ResumeArguments) -> Result<u8> {
    let folder = ControlFolder::open(&pause.control_dir)?;
    let keys = if *all { folder.keys()? } else { vec![pause.key.clone()] };
    keys.iter().try_for_each(|key| folder.release(key))?;
    notify_and_report(&folder)
}

fn notify_and_report(folder: &ControlFolder) -> Result<u8> {
    let collectors = match folder.tell_collectors()? {
        0 => "no collector is running".to_owned(),
        1 => "1 collector".to_owned(),
        many => format!("{many} collectors"),
    };
    let state = match &folder.keys()?[..] {
        [] => "Not paused".to_owned(),
        keys => format!("Paused, for {}", keys.join(", ")),
    };
    writeln!(std::io::stdout(), "{state} ({collectors}).")?;
    Ok(0)
}
