//! Everything that goes to standard error.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr};
use std::sync::atomic::{AtomicBool, Ordering};

use tracing_subscriber::filter::{EnvFilter, LevelFilter, dynamic_filter_fn};
use tracing_subscriber::prelude::*;

use crate::output::escape;

static IS_MUTED: AtomicBool = AtomicBool::new(false);

pub fn start(default: LevelFilter) {
    let level = EnvFilter::builder().with_default_directive(default.into()).from_env_lossy();
    let output =
        tracing_subscriber::fmt::layer().with_writer(stderr).with_ansi(stderr().is_terminal());
    let unless_muted = dynamic_filter_fn(|_, _| !IS_MUTED.load(Ordering::Relaxed));
    tracing_subscriber::registry()
        .with(level)
        .with(output.log_internal_errors(false).with_filter(unless_muted))
        .init();
}

/// Logs nothing more.
pub fn mute() {
    IS_MUTED.store(true, Ordering::Relaxed);
}

/// Unlike `eprintln!`, this does not panic when standard error is closed. The line is escaped,
/// since it may quote a name or a server.
pub fn say(line: impl Display) {
    let _ = writeln!(stderr(), "{}", escape::text(line.to_string()));
}

pub fn warn(line: impl Display) {
    say(format_args!("warning: {line}"));
}

pub fn fatal(error: &anyhow::Error) {
    say(format_args!("error: {}", explain(error)));
}

/// An error with its causes. What lies beneath one of partix's own only sorts it.
pub fn explain(error: &anyhow::Error) -> String {
    let own = error.chain().position(|cause| cause.is::<partix::Error>());
    let causes = error.chain().take(own.map_or(usize::MAX, |own| own + 1));
    Vec::from_iter(causes.map(ToString::to_string)).join(": ")
}
