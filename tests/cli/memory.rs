//! `partix serve --memory`

use crate::client::Client;
use crate::process::{Partix, run};

#[actix::test]
async fn the_total_is_kept_and_shown_in_the_metrics() {
    let mut server =
        Partix::start(&["serve", "--http", "127.0.0.1:0", "--topic", "t:1", "--memory", "64KiB"]);
    let http = Client::new(server.says("on http://").await, "");
    assert!(http.send("POST /topics/t/records", [b'x'; 984]).await.status < 300);
    let too_large = http.send("POST /topics/t/records", vec![b'x'; 70_000]).await;
    too_large.assert_refused(413, "memory total of 65536 bytes").await;

    let metrics = http.get("/metrics").await.text(200).await;
    for line in ["partix_memory_bytes 1000\n", "partix_memory_total_bytes 65536\n"] {
        assert!(metrics.contains(line), "{metrics}");
    }
}

#[actix::test]
async fn a_total_that_is_zero_or_no_size_is_refused() {
    run(&["serve", "--line", "127.0.0.1:0", "--memory", "0"])
        .await
        .assert_failed(1, "memory total");
    run(&["serve", "--line", "127.0.0.1:0", "--memory", "lots"]).await.assert_failed(2, "--memory");
}
