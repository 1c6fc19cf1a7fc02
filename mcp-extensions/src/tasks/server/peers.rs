//! Tasks across the instances that share a store.
//!
//! A task's id names the instance that runs it, which the others ask for its state. The store gets
//! its record only at its start and its end, so that both outlive that instance.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tandem_mcp_core::RpcError;
use tandem_mcp_server::Call;
use tandem_mcp_transport::cluster::{Cluster, InstanceId};
use tandem_mcp_transport::{Error, ErrorKind};

use super::{Order, Record, Settings, Table};

const TOPIC: &str = "tasks";

pub(super) struct Peers(Cluster);

/// Asks the instance that runs a task for its record, after it has taken the order.
#[derive(Serialize, Deserialize)]
struct Inquiry {
    id: String,
    order: Option<Order>,
}

impl Peers {
    pub(super) fn of(call: &Call) -> Option<Self> {
        call.server().cluster().map(Self)
    }

    /// Answers the others' inquiries from now on, and gives the id that leads them here.
    pub(super) fn host(&self, table: &Arc<Table>, random_id: &str) -> String {
        let table = table.clone();
        self.0.on_request(TOPIC, move |Inquiry { id, order }| {
            let table = table.clone();
            async move {
                if let Some(order) = order {
                    table.order(&id, order).await;
                }
                table.get(&id)
            }
        });
        format!("{}-{random_id}", self.0.instance())
    }

    pub(super) async fn save(&self, record: &Record, lifetime: Duration) -> Result<(), RpcError> {
        self.0.put(&key(&record.task.task_id), record, lifetime).await.map_err(outage)
    }

    /// A task that this instance does not have.
    pub(super) async fn find(
        &self,
        id: &str,
        settings: &Settings,
    ) -> Result<Option<Record>, RpcError> {
        let Some(host) = host_of(id) else { return Ok(None) };
        let has_ended = |record: &Record| record.task.status.is_final();
        if let Some(ended) = self.load(id).await?.filter(has_ended) {
            return Ok(Some(ended));
        }
        match self.0.request(host, TOPIC, &Inquiry { id: id.to_owned(), order: None }).await {
            Err(error) if error.is_closed() => {}
            Err(error) if error.kind() == ErrorKind::Protocol => return Ok(None),
            answer => return answer.map_err(outage),
        }
        // The instance may have ended the task as it stopped.
        let Some(mut record) = self.load(id).await? else { return Ok(None) };
        if !has_ended(&record) {
            record.end(Some(Err(RpcError::internal(
                "The server instance that ran this task has stopped. The task may have run in \
                 part or in full",
            ))));
            record.touch(settings);
            self.save(&record, settings.keep_for).await?;
        }
        Ok(Some(record))
    }

    /// An order to an instance that has just died is moot, and the next poll says why.
    pub(super) async fn order(&self, id: &str, order: Order) -> Result<(), RpcError> {
        let Some(host) = host_of(id) else { return Ok(()) };
        let inquiry = Inquiry { id: id.to_owned(), order: Some(order) };
        match self.0.request::<Option<Record>>(host, TOPIC, &inquiry).await {
            Err(error) if !error.is_closed() => Err(outage(error)),
            _ => Ok(()),
        }
    }

    async fn load(&self, id: &str) -> Result<Option<Record>, RpcError> {
        self.0.get(&key(id), None).await.map_err(outage)
    }
}

/// Also keeps a client's text of any other shape out of the store's keys.
fn host_of(id: &str) -> Option<InstanceId> {
    let (host, random_id) = id.split_once('-')?;
    hex::decode_to_slice(random_id, &mut [0; Record::ID_BYTES]).ok()?;
    InstanceId::parse(host)
}

fn key(id: &str) -> String {
    format!("task:{id}")
}

/// The cause may name the store's address, so the caller does not get it.
fn outage(cause: Error) -> RpcError {
    tracing::debug!(%cause, "a task could not be shared");
    RpcError::unavailable()
}
