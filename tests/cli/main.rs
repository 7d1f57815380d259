//! The `partix` binary, run as a user would run it.
#![cfg(unix)]

#[path = "../common/mod.rs"]
mod common;

#[path = "../web/client.rs"]
mod client;

mod app;
mod connecting;
mod conversation;
mod http;
mod logins;
mod memory;
mod operating;
mod process;
mod read;
mod serve;
mod state;
mod terminal;

use app::target;
use process::run;

#[actix::test]
async fn version_is_the_crates() {
    let ended = run(&["--version"]).await;
    assert_eq!(ended.success(), format!("partix {}\n", env!("CARGO_PKG_VERSION")));
}

#[actix::test]
async fn help_names_the_subcommands_and_their_options() {
    assert!(run(&["--help"]).await.success().contains("RUST_LOG"));
    assert!(run(&["read", "--help"]).await.success().contains("--follow"));
    assert!(run(&["serve", "--help"]).await.success().contains("--line-allow-remote"));
}

#[actix::test]
async fn a_usage_error_exits_2_and_says_what_is_expected() {
    run(&[]).await.assert_failed(2, "Usage");
    run(&["read", "nowhere"]).await.assert_failed(2, "HOST:PORT");
    run(&["serve", "--stdin"]).await.assert_failed(2, "--topic");
    run(&["serve", "--stdin", "--topic", "log"]).await.assert_failed(2, "NAME:PARTITIONS");
}

#[actix::test]
async fn completions_know_the_subcommands_and_their_options() {
    for shell in ["bash", "zsh", "fish"] {
        let script = run(&["completions", shell]).await.success();
        assert!(script.contains("dead-letters") && script.contains("key-field"), "{shell}");
    }
}
