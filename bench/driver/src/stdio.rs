//! Load over a child's standard input and output.

use std::{collections::HashMap, process::Stdio, time::Instant};

use anyhow::{Context, Result, ensure};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout, Command},
};

use crate::{
    calls::{Calls, excerpt},
    process::Process,
    workload::{INITIALIZE, INITIALIZED, check_initialize_reply},
};

pub struct Pipes {
    stdin: ChildStdin,
    stdout: ChildStdout,
}

pub fn piped(command: &mut Command) -> &mut Command {
    command.stdin(Stdio::piped()).stdout(Stdio::piped())
}

impl Pipes {
    pub fn of(server: &mut Process) -> Result<Self> {
        let pipes = server.child.stdin.take().zip(server.child.stdout.take());
        let (stdin, stdout) = pipes.context("the server was started without pipes")?;
        Ok(Self { stdin, stdout })
    }

    pub async fn shake_hands(&mut self) -> Result<()> {
        self.stdin.write_all(format!("{INITIALIZE}\n").as_bytes()).await?;
        let mut reply = Vec::new();
        BufReader::new(&mut self.stdout).read_until(b'\n', &mut reply).await?;
        check_initialize_reply(&reply)?;
        Ok(self.stdin.write_all(format!("{INITIALIZED}\n").as_bytes()).await?)
    }

    /// Keeps `in_flight` calls open until the deadline, then lets them finish.
    pub async fn call_until(
        &mut self,
        deadline: Instant,
        in_flight: usize,
        calls: &mut Calls,
    ) -> Result<()> {
        let mut open = HashMap::new();
        let (mut requests, mut written) = (Vec::new(), 0);
        let mut received = Vec::new();
        let mut is_running = true;
        while is_running || !open.is_empty() {
            // With large requests, make only as many as the pipe is about to take.
            if requests.len() - written < 1 << 16 {
                requests.drain(..std::mem::take(&mut written));
            }
            while is_running && open.len() < in_flight && requests.len() < 1 << 17 {
                let call = calls.start(&mut requests)?;
                requests.push(b'\n');
                open.insert(call.id, call);
            }
            received.reserve(1 << 16);
            tokio::select! {
                biased;
                count = self.stdin.write(&requests[written..]), if written < requests.len() => {
                    written += count?;
                }
                count = self.stdout.read_buf(&mut received) => {
                    let count = count?;
                    ensure!(count > 0, "the server closed its output");
                    let (mut start, fresh) = (0, received.len() - count);
                    for end in memchr::memchr_iter(b'\n', &received[fresh..]).map(|at| fresh + at) {
                        let line = &received[std::mem::replace(&mut start, end + 1)..end];
                        let message = calls.identify(line)?;
                        let call = open.get_mut(&message.id);
                        let call = call.with_context(|| format!("no open call for {}", excerpt(line)))?;
                        if calls.check(call, &message)? {
                            open.remove(&message.id);
                        }
                    }
                    received.drain(..start);
                }
            }
            is_running = Instant::now() < deadline;
        }
        Ok(())
    }
}
