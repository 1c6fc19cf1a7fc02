//! A gateway's CPU time per call.
//!
//! The load calls over HTTP in sessions, and the upstream is one floor on stdio for all of them.
//! Both sides speak 2025-11-25, since not every gateway has 2026-07-28.

use anyhow::Result;

use super::{
    Bench, Sample, free_address,
    server::{connect, open_sessions},
};
use crate::{
    calls::Calls,
    contender::{Contender, Program},
    workload::{Revision, Work},
};

impl Bench {
    pub(super) async fn gateway(&self, contender: Contender) -> Result<Sample> {
        let (work, revision) = (Work::Add, Revision::Handshake);
        // The gateway starts the upstream, which would share its core without `taskset`.
        let core = self.cores.load.to_string();
        let floor = self.programs.path(Contender::Floor, Program::Server).display().to_string();
        let upstream = ["taskset", "--cpu-list", &core, &floor, "stdio"];

        let address = free_address()?;
        let command = self.programs.gateway(contender, address, &upstream);
        let gateway = self.start_listener(command, self.cores.measured, address).await?;
        let mut connections = connect(address, work.method(), work.tool(), revision).await?;
        open_sessions(&mut connections).await?;
        self.time_http(gateway, connections, Calls::new(work, revision)).await
    }
}
