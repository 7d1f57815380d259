//! The command line.

use std::process::exit;
use std::time::Duration;

const HELP: &str = "\
An order service with a dashboard, at http://127.0.0.1:8080/partix/

Usage: order_service [--demo] [--states] [--time-to-pay SECONDS]

  --demo                 Customers order in waves, and pay for most of it
  --states               Starts a small group for each state that a group can be in
  --time-to-pay SECONDS  When an unpaid order is cancelled [default: 60]
  -h, --help             Prints this

PARTIX_URL names the back end, which is memory:// by default. PORT names the port.

With --states each group is named after its state, and reads the topic states.<its name>:

  caught-up    has handled all its records
  working      adds a record for each one that it handles
  paused       was sent Pause
  waiting      may make one call an hour
  restoring    reads 20 MB of state back, on a thread that is slowed down, and then starts again
  no-consumer  is registered, and nobody reads for it
  not-moving   has a handler that hangs. It takes 10 s to show
  stalled      has a handler whose database is down. It takes 10 s to show
  ended        had a consumer that stops at its first failure
  unknown      is read by a Kafka client that never commits. That would be \"not moving\" after
               10 s, so the client leaves for a moment before then
  held-back    waits behind a Kafka client's transaction. It takes 10 s to show. Each minute the
               client commits, and opens another

For the last two, build with --features web,kafka,kafka-server. In memory their clients then reach
the broker through its Kafka listener, on a free loopback port. With kafka://, web,kafka is enough.";

pub struct Options {
    pub has_customers: bool,
    pub shows_states: bool,
    pub time_to_pay: Duration,
}

impl Options {
    /// Ends the process if it is asked for help, or is given something wrong.
    pub fn read() -> Self {
        let mut options =
            Self { has_customers: false, shows_states: false, time_to_pay: Duration::from_mins(1) };
        let mut arguments = std::env::args_os().skip(1).map(|it| it.display().to_string());
        while let Some(argument) = arguments.next() {
            match argument.as_str() {
                "--demo" => options.has_customers = true,
                "--states" => options.shows_states = true,
                "--time-to-pay" => match arguments.next().map(|it| it.parse::<u32>()) {
                    Some(Ok(seconds)) => options.time_to_pay = Duration::from_secs(seconds.into()),
                    _ => refuse("--time-to-pay takes a whole number of seconds"),
                },
                "--help" | "-h" => {
                    println!("{HELP}");
                    exit(0)
                }
                _ => refuse(&format!("unknown argument {argument:?}")),
            }
        }
        options
    }
}

fn refuse(reason: &str) -> ! {
    eprintln!("error: {reason}; --help lists the options");
    exit(2)
}
