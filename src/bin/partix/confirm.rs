//! Asking before something that cannot be undone.

use std::io::{IsTerminal, Write, stderr, stdin};

use anyhow::{Result, ensure};

use crate::output::{Output, escape};

#[derive(clap::Args)]
pub struct Confirmation {
    /// Go ahead without asking
    #[arg(long, short)]
    pub yes: bool,
}

impl Confirmation {
    /// `action` completes "this would", as in `purge 3 dead letters`.
    pub fn ask(&self, output: &mut Output, action: &str) -> Result<()> {
        output.flush()?;
        if self.yes {
            return Ok(());
        }
        ensure!(
            stdin().is_terminal() && stderr().is_terminal(),
            "this would {action}; nothing was changed, so pass --yes to go ahead"
        );
        write!(stderr(), "This will {}. Go ahead? [y/N] ", escape::text(action))?;
        let mut answer = String::new();
        stdin().read_line(&mut answer)?;
        ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was changed");
        Ok(())
    }
}
