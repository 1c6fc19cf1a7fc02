//! Load over a child's standard input and output.

use std::{
    collections::HashMap,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout, Command},
};

use crate::{
    asks::{Asks, Received},
    calls::{Call, Calls, excerpt},
    process::Process,
    workload::{INITIALIZE, INITIALIZED, check_initialize_reply},
};

pub struct Pipes {
    stdin: ChildStdin,
    stdout: ChildStdout,
}

/// Calls that share one stream in each direction.
pub trait Traffic {
    fn open_calls(&self) -> usize;
    /// Appends the line of a new call to `out`.
    fn start(&mut self, out: &mut Vec<u8>) -> Result<()>;
    /// Checks a line from the server, and appends to `out` any line that answers it.
    fn receive(&mut self, line: &[u8], out: &mut Vec<u8>) -> Result<()>;
    fn take_latencies(&mut self) -> Vec<Duration>;
}

/// Calls that need no answer from the client.
pub struct OpenCalls {
    calls: Calls,
    open: HashMap<u64, Call>,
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
        traffic: &mut impl Traffic,
    ) -> Result<()> {
        let (mut requests, mut written) = (Vec::new(), 0);
        let mut received = Vec::new();
        let mut is_running = true;
        while is_running || traffic.open_calls() > 0 {
            // With large requests, make only as many as the pipe is about to take.
            if requests.len() - written < 1 << 16 {
                requests.drain(..std::mem::take(&mut written));
            }
            while is_running && traffic.open_calls() < in_flight && requests.len() < 1 << 17 {
                traffic.start(&mut requests)?;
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
                        traffic.receive(line, &mut requests)?;
                    }
                    received.drain(..start);
                }
            }
            is_running = Instant::now() < deadline;
        }
        Ok(())
    }
}

impl OpenCalls {
    pub fn new(calls: Calls) -> Self {
        Self { calls, open: HashMap::new() }
    }
}

impl Traffic for OpenCalls {
    fn open_calls(&self) -> usize {
        self.open.len()
    }

    fn start(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let call = self.calls.start(out)?;
        out.push(b'\n');
        self.open.insert(call.id, call);
        Ok(())
    }

    fn receive(&mut self, line: &[u8], _: &mut Vec<u8>) -> Result<()> {
        let message = self.calls.identify(line)?;
        let call = self.open.get_mut(&message.id);
        let call = call.with_context(|| format!("no open call for {}", excerpt(line)))?;
        if self.calls.check(call, &message)? {
            self.open.remove(&message.id);
        }
        Ok(())
    }

    fn take_latencies(&mut self) -> Vec<Duration> {
        std::mem::take(&mut self.calls.latencies)
    }
}

impl Traffic for Asks {
    fn open_calls(&self) -> usize {
        Asks::open_calls(self)
    }

    fn start(&mut self, out: &mut Vec<u8>) -> Result<()> {
        Asks::start(self, out)?;
        out.push(b'\n');
        Ok(())
    }

    fn receive(&mut self, line: &[u8], out: &mut Vec<u8>) -> Result<()> {
        if Asks::receive(self, line, None, out)? == Received::Question {
            out.push(b'\n');
        }
        Ok(())
    }

    fn take_latencies(&mut self) -> Vec<Duration> {
        std::mem::take(&mut self.latencies)
    }
}
