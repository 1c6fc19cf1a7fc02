//! A task as the wire shows it.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use tandem_mcp_core::protocol::{InputRequest, Progress};
use tandem_mcp_core::{RawJson, RpcError};

/// The state of a task at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Task {
    /// Its id. Without authentication, whoever knows this can use the task.
    pub task_id: String,
    /// Where it stands.
    #[serde(default)]
    pub status: TaskStatus,
    /// What it is doing, or why it ended, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status_message: Option<String>,
    /// When it began, in ISO 8601.
    #[serde(default)]
    pub created_at: String,
    /// When it last changed, in ISO 8601.
    #[serde(default)]
    pub last_updated_at: String,
    /// For how many milliseconds from its beginning it is kept. `None` is for ever.
    #[serde(default, deserialize_with = "milliseconds")]
    pub ttl_ms: Option<u64>,
    /// How many milliseconds to wait between polls.
    #[serde(default, deserialize_with = "milliseconds", skip_serializing_if = "Option::is_none")]
    pub poll_interval_ms: Option<u64>,
    /// The questions that it waits on, by the keys to answer them under.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_requests: Option<BTreeMap<String, InputRequest>>,
    /// The tool's result, once it has completed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<RawJson>,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<RpcError>,
}

/// Where a [`Task`] stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TaskStatus {
    /// It runs.
    #[default]
    Working,
    /// It waits for answers.
    InputRequired,
    /// It has a result, which may be a tool's own error.
    Completed,
    /// It ended with an error of the protocol.
    Failed,
    /// It was cancelled.
    Cancelled,
}

impl TaskStatus {
    /// Whether it will never change again.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Working | Self::InputRequired)
    }

    /// The status that a call's progress event reports, if the call is following a task.
    pub fn reported_in(progress: &Progress) -> Option<Self> {
        Self::deserialize(progress.meta.as_ref()?.get(super::ID)?).ok()
    }
}

/// Some encoders write every number as a float.
fn milliseconds<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    Ok(Option::<f64>::deserialize(from)?.map(|count| count as u64))
}
