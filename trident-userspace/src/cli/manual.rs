//! The man pages and shell completions that the packages hold.

use std::fs;
use std::path::Path;

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;

/// Debian's zsh looks in `vendor-completions`, and other distributions' in `site-functions`.
const COMPLETIONS: [(Shell, &str, &str); 4] = [
    (Shell::Bash, "bash-completion/completions", "trident-bpf"),
    (Shell::Fish, "fish/vendor_completions.d", "trident-bpf.fish"),
    (Shell::Zsh, "zsh/site-functions", "_trident-bpf"),
    (Shell::Zsh, "zsh/vendor-completions", "_trident-bpf"),
];

/// `share` is laid out like `/usr/share`.
pub fn write(command: Command, share: &Path) -> Result<u8> {
    // Copy the command without its hidden subcommands, which a completion would offer too.
    let shown = command.get_subcommands().filter(|task| !task.is_hide_set()).cloned();
    let mut completed =
        Command::new("trident-bpf").args(command.get_arguments()).subcommands(shown);
    completed = completed.groups(command.get_groups()).version(env!("CARGO_PKG_VERSION"));
    for (shell, folder, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut completed, "trident-bpf", &mut script);
        fs::create_dir_all(share.join(folder))?;
        fs::write(share.join(folder).join(name), script)?;
    }
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(command, pages)?;
    Ok(0)
}
