//! `--metrics` and `--perfmon`, which every command that derives metrics takes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use trident_collect::host::cpu_id::CpuId;
use trident_core::catalog::{Catalog, Declaration};

#[derive(Args)]
#[group(id = "own_metrics")]
pub struct Arguments {
    /// Also derive the metrics that this file declares; repeat for more files
    #[arg(long = "metrics", id = "metrics_files", value_name = "FILE.toml")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    perfmon: Perfmon,
}

#[derive(Args)]
pub struct Perfmon {
    /// Use this copy of Intel's perfmon files, for deeper Top-Down levels and newer CPUs
    #[arg(long = "perfmon", id = "perfmon_folder", value_name = "DIR")]
    pub folder: Option<PathBuf>,
}

impl Arguments {
    /// The tables of every CPU, with the user's metrics added.
    pub fn catalog(&self) -> Result<Arc<Catalog>> {
        self.add_user_metrics(self.perfmon.catalog(None)?)
    }

    /// Like [`Self::catalog`], but reads only those of Intel's files that describe this machine.
    pub fn catalog_here(&self, sysfs: &Path) -> Result<Arc<Catalog>> {
        self.add_user_metrics(self.perfmon.catalog_here(sysfs)?)
    }

    fn add_user_metrics(&self, catalog: Catalog) -> Result<Arc<Catalog>> {
        let files = self.files.iter().map(|path| Declaration::read(path));
        Ok(Arc::new(catalog.with_own(&files.collect::<Result<Vec<_>, _>>()?)?))
    }
}

impl Perfmon {
    /// The built-in tables, with Intel's files for one processor or for all.
    pub fn catalog(&self, cpu_id: Option<&str>) -> Result<Catalog> {
        Ok(match &self.folder {
            Some(folder) => Catalog::builtin().with_perfmon(folder, cpu_id)?,
            None => Catalog::builtin(),
        })
    }

    pub fn catalog_here(&self, sysfs: &Path) -> Result<Catalog> {
        self.catalog(self.folder.as_ref().map(|_| CpuId::detect(sysfs, 0).id).as_deref())
    }
}
