//! A server that the benchmark starts, and stops again however the benchmark ends.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

pub struct Server {
    shell: Child,
    pub address: String,
}

impl Server {
    /// `script` runs in the repository's root, prints the address, and cleans up when it exits.
    /// It is kept alive until its standard input closes.
    pub fn start(script: &str) -> Result<Self> {
        let mut shell = Command::new("bash")
            .args(["-euc", &format!("{script}\nread -r _ || true")])
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot run bash")?;
        let output = shell.stdout.take().context("no output")?;
        let mut server = Self { shell, address: String::new() };
        BufReader::new(output).read_line(&mut server.address)?;
        server.address.truncate(server.address.trim_end().len());
        ensure!(!server.address.is_empty(), "its server did not start");
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This closes its standard input first.
        let _ = self.shell.wait();
    }
}
