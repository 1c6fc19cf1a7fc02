//! A server's memory for each idle session or stream.

use std::{cell::RefCell, net::SocketAddr, time::Instant};

use anyhow::{Context, Result};
use tokio::time::sleep;

use super::{Bench, Sample, WARM_UP};
use crate::{
    calls::Calls,
    contender::Contender,
    http::Connection,
    workload::{Revision, Work},
};

const WARM_UP_SESSIONS: u32 = 100;
const SESSIONS: u32 = 5000;
const WARM_UP_STREAMS: usize = 100;
/// With those of the warm-up, these fit in the usual limit of 1,024 open files.
const STREAMS: usize = 800;

impl Bench {
    pub(super) async fn idle_sessions(&self, contender: Contender) -> Result<Sample> {
        let (mut server, address) = self.listen(contender, self.cores.measured, &[]).await?;
        let mut connection = Connection::open(address, String::new()).await?;
        connection.open_session().await?;
        let oldest = connection.headers.clone();
        for _ in 0..WARM_UP_SESSIONS {
            connection.open_session().await?;
        }
        let before = server.anonymous_bytes()?;
        for _ in 0..SESSIONS {
            connection.open_session().await?;
        }
        let cost = (server.anonymous_bytes()? - before) / f64::from(SESSIONS);

        // A server that forgot sessions would look thrifty.
        let calls = RefCell::new(Calls::new(Work::Add, Revision::Handshake));
        for headers in [connection.headers.clone(), oldest] {
            connection.headers = headers;
            connection.call_until(Instant::now(), &calls).await.context("a session was lost")?;
        }
        let peak_bytes = Some(server.peak_bytes()?);
        server.child.kill().await?;
        Ok(Sample { cost, peak_bytes, ..Sample::default() })
    }

    /// Each stream is the GET stream of its own session, on its own connection.
    pub(super) async fn idle_streams(&self, contender: Contender) -> Result<Sample> {
        let (mut server, address) = self.listen(contender, self.cores.measured, &[]).await?;
        // The sessions come first, so that their memory does not count.
        let mut connection = Connection::open(address, String::new()).await?;
        let mut sessions = Vec::new();
        for _ in 0..WARM_UP_STREAMS + STREAMS {
            connection.open_session().await?;
            sessions.push(connection.headers.clone());
        }

        let mut streams = open_streams(address, &sessions[..WARM_UP_STREAMS]).await?;
        let before = server.anonymous_bytes()?;
        streams.extend(open_streams(address, &sessions[WARM_UP_STREAMS..]).await?);
        let cost = (server.anonymous_bytes()? - before) / STREAMS as f64;

        // A server that ended streams would look thrifty.
        for stream in &mut streams {
            stream.check_stream().await?;
        }
        let peak_bytes = Some(server.peak_bytes()?);
        server.child.kill().await?;
        Ok(Sample { cost, peak_bytes, ..Sample::default() })
    }
}

/// Opens a stream with each session's headers, and gives the server a moment to become idle.
async fn open_streams(address: SocketAddr, sessions: &[String]) -> Result<Vec<Connection>> {
    let mut streams = Vec::new();
    for headers in sessions {
        let mut connection = Connection::open(address, headers.clone()).await?;
        connection.open_stream().await?;
        streams.push(connection);
    }
    sleep(WARM_UP).await;
    Ok(streams)
}
