//! `kiln completions`

use clap::{Args, CommandFactory};
use clap_complete::Shell;

/// Print a script that completes kiln's commands and options in a shell
#[derive(Args)]
#[command(after_help = "\
Examples:
  kiln completions bash > ~/.local/share/bash-completion/completions/kiln
  kiln completions zsh > ~/.zfunc/_kiln
  kiln completions fish > ~/.config/fish/completions/kiln.fish")]
pub struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub fn script(&self) -> String {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::Command::command(), "kiln", &mut script);
        String::from_utf8_lossy(&script).into_owned()
    }
}
