//! The example, run as a process.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::sync::mpsc::unbounded_channel;

use crate::client::Client;
use crate::common::in_time;

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[actix::test]
async fn sigterm_with_a_stream_open_bills_all_200_orders_in_order_and_then_exits() {
    let program = std::env::current_exe().unwrap().with_file_name("../examples/order_service");
    let child = Command::new(program).env_clear().env("PORT", "0").stdout(Stdio::piped()).spawn();
    let mut service =
        KilledOnDrop(child.expect("a plain `cargo test` builds the example; `--test` does not"));
    let (output, (said, mut lines)) = (service.0.stdout.take().unwrap(), unbounded_channel());
    std::thread::spawn(move || {
        BufReader::new(output).lines().try_for_each(|line| said.send(line.unwrap()))
    });
    let greeting = in_time(lines.recv()).await.unwrap();
    let http = Client::new(greeting.split('/').nth(2).unwrap(), "");

    let mut events = http.get("/partix/topics/orders/events").await;
    let shop = http.with("content-type", "application/json");
    for cents in 0..200 {
        let order = json!({ "customer": format!("c{}", cents % 4), "cents": cents });
        shop.send("POST /orders", order.to_string()).await.json(202).await;
    }
    assert_eq!(events.message().await.data["offset"], 0);
    let kill = format!("kill -TERM {}", service.0.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());

    let (mut billed, mut last_bill) = (Vec::new(), Instant::now());
    while let Some(line) = in_time(lines.recv()).await {
        if let Some((_, cents)) = line.strip_prefix("billed ").and_then(|it| it.split_once(' ')) {
            billed.push(cents.parse::<u32>().unwrap());
            last_bill = Instant::now();
        }
    }
    assert!(service.0.wait().unwrap().success());
    let lingered = last_bill.elapsed();
    println!("it exited {lingered:?} after the last bill");
    assert!(lingered < Duration::from_secs(2), "{lingered:?}");
    assert_eq!(billed.len(), 200);
    for customer in 0..4 {
        let theirs = billed.iter().copied().filter(|cents| cents % 4 == customer);
        assert!(theirs.eq((customer..200).step_by(4)), "{billed:?}");
    }
    events.text(200).await;
}
