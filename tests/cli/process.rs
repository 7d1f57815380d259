//! A running `partix`, which is killed if the test ends first.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};

use crate::common::{in_time, text};

pub struct Partix {
    pub child: Child,
    stderr: BufReader<ChildStderr>,
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

pub fn command(variables: &[(&str, &str)], arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_partix"));
    command.env_remove("RUST_LOG").env_remove("PARTIX_URL").env_remove("PARTIX_TOKEN");
    command.env_remove("PARTIX_KAFKA_USERS");
    command.args(arguments).envs(variables.iter().copied()).kill_on_drop(true);
    command
}

pub async fn run(arguments: &[&str]) -> Ended {
    Partix::start(arguments).ended().await
}

impl Partix {
    pub fn start(arguments: &[&str]) -> Self {
        Self::logging("", arguments)
    }

    pub fn logging(level: &str, arguments: &[&str]) -> Self {
        Self::with_env(&[("RUST_LOG", level)], arguments)
    }

    pub fn with_env(variables: &[(&str, &str)], arguments: &[&str]) -> Self {
        let mut child = command(variables, arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Self { stderr: BufReader::new(child.stderr.take().unwrap()), child }
    }

    pub async fn feed(&mut self, input: &[u8]) {
        // It may rightly stop reading part of the way through.
        let _ = in_time(self.child.stdin.as_mut().unwrap().write_all(input)).await;
    }

    /// Skips to `words` on standard error, and returns the rest of that line.
    pub async fn says(&mut self, words: &str) -> String {
        let mut said = String::new();
        while in_time(self.stderr.read_line(&mut said)).await.unwrap() > 0 {
            if let Some((_, rest)) = said.split_once(words) {
                return rest.trim().into();
            }
        }
        panic!("no {words:?} in {said:?}");
    }

    pub async fn assert_prints(&mut self, expected: &[u8]) {
        let mut printed = vec![0; expected.len()];
        in_time(self.child.stdout.as_mut().unwrap().read_exact(&mut printed)).await.unwrap();
        assert!(printed == expected, "{:.200?}", text(&printed));
    }

    pub async fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id().unwrap());
        assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
    }

    pub async fn ended(mut self) -> Ended {
        let mut stderr = String::new();
        let both = async {
            tokio::try_join!(self.child.wait_with_output(), self.stderr.read_to_string(&mut stderr))
        };
        let (output, _) = in_time(both).await.unwrap();
        Ended { code: output.status.code(), stdout: output.stdout, stderr }
    }
}

impl Ended {
    /// Its standard output.
    #[track_caller]
    pub fn success(&self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        text(&self.stdout)
    }

    #[track_caller]
    pub fn assert_failed(&self, code: i32, words: &str) {
        assert!(self.code == Some(code) && self.stderr.contains(words), "{self:?}");
    }

    /// It failed, and said nothing but one line.
    #[track_caller]
    pub fn assert_one_error(&self, words: &str) {
        self.assert_failed(1, words);
        assert_eq!(self.stderr.lines().count(), 1, "{}", self.stderr);
    }

    pub fn last_line(&self) -> &str {
        self.stderr.lines().last().unwrap_or_default()
    }
}
