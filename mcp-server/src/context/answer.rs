//! The future of a question, and the functions that encode its parameters and read its answer.

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tandem_mcp_core::{RawJson, RawObject};

use crate::AskError;

/// How many answers a user or a model may give to one question, unless the handler sets another
/// limit.
pub(super) const DEFAULT_MAX_ATTEMPTS: u32 = 3;

/// The future of a question to the client. The question is sent when this is first polled.
///
/// On 2026-07-28, questions that are awaited together share one round trip.
///
/// # Examples
///
/// ```
/// # use tandem_mcp::prelude::*;
/// # async fn example(ctx: AsyncContext) -> HandlerResult {
/// let (agreed, roots) = tokio::try_join!(ctx.confirm("Search your files?"), ctx.roots())?;
/// # Ok(())
/// # }
/// ```
pub type Answer<T> = BoxFuture<'static, Result<T, AskError>>;

/// Turns an answer into what the handler gets, or says why the answer cannot be used.
pub(super) trait ReadAnswer<T>:
    Fn(&RawObject) -> Result<T, String> + Send + Sync + 'static
{
}

impl<T, F: Fn(&RawObject) -> Result<T, String> + Send + Sync + 'static> ReadAnswer<T> for F {}

/// Encodes the parameters of a request. `()` stands for none.
pub(super) fn encode_object(params: &impl Serialize) -> Result<RawJson, String> {
    match RawJson::encode(params).map_err(|error| error.to_string())? {
        params if params.is_object() => Ok(params),
        params if params.get() == "null" => Ok(RawJson::EMPTY_OBJECT),
        _ => Err("parameters must serialize as a JSON object".to_owned()),
    }
}

/// Reads an answer by deserializing it.
pub(super) fn decode<T: DeserializeOwned>(answer: &RawObject) -> Result<T, String> {
    answer.decode_owned().map_err(|error| error.to_string())
}

/// Returns the future of a question that cannot be asked.
pub(super) fn fail<T: Send + 'static>(error: AskError) -> Answer<T> {
    Box::pin(std::future::ready(Err(error)))
}
