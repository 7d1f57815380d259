//! `partix serve --http` and `--backend`

use crate::client::Client;
use crate::process::{Partix, run};

async fn serve(variables: &[(&str, &str)], options: &[&str]) -> (Partix, Client) {
    let arguments = [&["serve", "--http", "127.0.0.1:0"], options].concat();
    let mut server = Partix::with_env(variables, &arguments);
    let address = server.says("on http://").await;
    (server, Client::new(address, ""))
}

#[actix::test]
async fn loopback_needs_no_token_but_its_own_host_and_a_signal_ends_an_open_stream() {
    for signal in ["INT", "TERM"] {
        let (mut server, http) = serve(&[], &["--topic", "log:1", "--stdin"]).await;
        assert!(http.get("/").await.text(200).await.contains("<title>partix"));
        http.with("host", "other.example").get("/topics").await.assert_refused(403, "Host").await;
        let mut events = http.get("/topics/log/events").await;
        server.feed(b"one\n").await;
        assert_eq!(events.message().await.data["value"], "one");
        server.signal(signal).await;
        assert!(events.event().await.is_none());
        assert_eq!(server.ended().await.success(), "");
    }
}

#[actix::test]
async fn a_token_is_required_once_it_is_set_and_read_only_refuses_changes() {
    let (_server, http) = serve(&[("PARTIX_TOKEN", "sesame")], &["--read-only"]).await;
    http.get("/topics").await.assert_refused(401, "token").await;
    let http = http.with("authorization", "Bearer sesame");
    http.get("/topics").await.json(200).await;
    http.send("DELETE /topics/a", "").await.assert_refused(403, "read-only").await;
}

#[actix::test]
async fn an_address_beyond_loopback_is_refused_without_a_token() {
    // Reserved for documentation: no machine has it, so even a broken check could not listen.
    let arguments = ["serve", "--http", "192.0.2.1:0"];
    run(&arguments).await.assert_failed(1, "set PARTIX_TOKEN");
    let empty = Partix::with_env(&[("PARTIX_TOKEN", "")], &arguments);
    empty.ended().await.assert_failed(1, "set PARTIX_TOKEN");
}

#[actix::test]
async fn the_url_of_an_app_is_refused_as_a_back_end_with_the_remedy() {
    let (variable, serve) =
        (("PARTIX_URL", "http://127.0.0.1:1"), ["serve", "--http", "127.0.0.1:0"]);
    Partix::with_env(&[variable], &serve).ended().await.assert_failed(1, "--backend memory://");
}

#[actix::test]
async fn the_back_ends_url_is_never_printed() {
    let (url, serve) = ("nonsense://user:hunter2@", ["serve", "--http", "127.0.0.1:0"]);
    let by_option = run(&[&serve[..], &["--backend", url]].concat()).await;
    let by_variable = Partix::with_env(&[("PARTIX_URL", url)], &serve).ended().await;
    for ended in [by_option, by_variable] {
        ended.assert_failed(1, "broker URL");
        assert!(!ended.stderr.contains("hunter2"));
    }
    let help = Partix::with_env(&[("PARTIX_URL", url)], &["serve", "--help"]).ended().await;
    assert!(help.success().contains("PARTIX_URL") && !help.success().contains("hunter2"));
}
