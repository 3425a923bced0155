//! `--format`, for the commands that read recordings. Each command supplies the help text.

use trident_render::Format;

#[derive(clap::Args)]
#[group(id = "form")]
pub struct Arguments {
    #[arg(long, value_enum, default_value_t, hide_possible_values = true)]
    #[arg(value_name = "table|json|csv")]
    pub format: Format,
}
