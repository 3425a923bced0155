//! `trident-bpf import`.

#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(_: &Arguments) -> anyhow::Result<u8> {
    anyhow::bail!("not built yet")
}
