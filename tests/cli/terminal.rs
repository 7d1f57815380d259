//! A `partix` whose input and output are a terminal.

use std::fs::File;
use std::io::{Read, Write};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use tokio::process::Child;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::process::command;
use crate::common::{in_time, text};

pub struct Terminal {
    child: Child,
    keyboard: File,
    output: UnboundedReceiver<Vec<u8>>,
    screen: Vec<u8>,
}

impl Terminal {
    pub fn start(variables: &[(&str, &str)], arguments: &[&str]) -> Self {
        let ours = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        grantpt(&ours).and_then(|()| unlockpt(&ours)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let path = ptsname(&ours, Vec::new()).unwrap();
        let theirs = || rustix::fs::open(&path, flags, Mode::empty()).unwrap();
        let mut command = command(variables, arguments);
        command.env("TERM", "xterm").stdin(theirs()).stdout(theirs()).stderr(theirs());

        let keyboard = File::from(ours);
        let (mut display, (sender, output)) = (keyboard.try_clone().unwrap(), unbounded_channel());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = display.read(&mut bytes) {
                let _ = sender.send(bytes[..length].to_vec());
            }
        });
        Self { child: command.spawn().unwrap(), keyboard, output, screen: Vec::new() }
    }

    /// Waits for `words`, and returns all that has been shown.
    pub async fn shows(&mut self, words: &str) -> String {
        while !text(&self.screen).contains(words) {
            let more = in_time(self.output.recv()).await;
            self.screen
                .extend(more.unwrap_or_else(|| panic!("no {words:?} in {}", text(&self.screen))));
        }
        text(&self.screen)
    }

    /// Ends it as Ctrl-C does. SIGINT itself is ignored where a shell runs the tests in the background.
    #[allow(dead_code, reason = "the tests on Kafka cancel nothing")]
    pub fn interrupt(&self) {
        let pid = Pid::from_raw(self.child.id().unwrap() as i32).unwrap();
        kill_process(pid, Signal::TERM).unwrap();
    }

    /// Types a line, and returns the exit code.
    pub async fn answer(&mut self, line: &str) -> Option<i32> {
        writeln!(self.keyboard, "{line}").unwrap();
        in_time(self.child.wait()).await.unwrap().code()
    }
}
