//! `--metrics`, which every command that derives metrics takes.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use clap::Args;

use crate::catalog::{Catalog, Declaration};

#[derive(Args)]
#[group(id = "own_metrics")]
pub struct Arguments {
    /// Also derive the metrics that this file declares; repeat for more files
    #[arg(long = "metrics", id = "metrics_files", value_name = "FILE.toml")]
    files: Vec<PathBuf>,
}

impl Arguments {
    /// The built-in tables with the user's files laid over them.
    pub fn catalog(&self) -> Result<Arc<Catalog>> {
        let files = self.files.iter().map(|path| Declaration::read(path));
        Ok(Arc::new(Catalog::builtin().with_own(&files.collect::<Result<Vec<_>, _>>()?)?))
    }
}
