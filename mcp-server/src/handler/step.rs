//! Handlers that return a stream of steps.

use std::future::ready;
use std::pin::pin;

use futures_util::{Stream, StreamExt};
use serde_json::{Value, json};
use tandem_mcp_core::protocol::{
    CallToolResult, Content, GetPromptResult, LogLevel, LogMessage, Progress, ReadResourceResult,
};
use tandem_mcp_core::{JsonObject, RawJson};

use super::IntoResult;
use crate::collect::CollectSmall;
use crate::{AsyncContext, Call, HandlerError, HandlerResult};

/// The member of the structured content that lists a stream's outputs, unless there is just one.
const OUTPUTS: &str = "outputs";

/// One item of the stream that a tool, a resource or a prompt may return.
///
/// Progress and logs go out as they come, and the stream is polled no faster than the client
/// reads. All outputs, in order, are the result. Items may also be `HandlerResult<Step>`, where
/// the first error is the result. The stream is polled on an async thread, so it must not block.
///
/// If a tool's stream has one [`Json`](crate::Json) output, that is the structured content. If it
/// has several or none, the structured content is `{"outputs": [..]}`. The tool's output schema
/// allows both.
///
/// # Examples
///
/// ```
/// use tandem_mcp::prelude::*;
/// use tandem_mcp::stream;
///
/// #[tool(read_only)]
/// async fn count(to: u32) -> impl Stream<Item = Step> {
///     let steps = stream::iter(1..=to).map(move |done| Step::progress(Progress::of(done, to)));
///     steps.chain(stream::iter([Step::output("Done")]))
/// }
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Step<T = Content> {
    /// Reports how far the work is.
    Progress(Progress),
    /// Sends a log message to the client.
    Log(LogMessage),
    /// Adds to the result. It may be anything that the handler could have returned.
    Output(T),
}

impl<T> Step<T> {
    /// Creates a step that reports progress, as a number out of 100 or as a [`Progress`].
    pub fn progress(progress: impl Into<Progress>) -> Self {
        Self::Progress(progress.into())
    }

    /// Creates a step that sends a log message to the client.
    pub fn log(level: LogLevel, data: impl Into<Value>) -> Self {
        Self::Log(LogMessage::new(level, data))
    }

    /// Creates a step that adds to the result.
    pub fn output(output: impl Into<T>) -> Self {
        Self::Output(output.into())
    }
}

/// A value or a stream that a handler can return for the result `R`. The compiler infers `Kind`.
#[diagnostic::on_unimplemented(
    message = "this handler cannot return `{Self}`",
    label = "does not become a `{R}`",
    note = "`IntoResult` lists what each kind of handler returns; wrap your own data in `Json(..)`",
    note = "an async function goes to `.handler(..)`, and a plain one to `.blocking(..)`"
)]
pub trait Returns<R, Kind>: Send + 'static {
    fn resolve(self, call: &Call) -> impl Future<Output = HandlerResult<R>> + Send;

    fn schema() -> Option<RawJson> {
        None
    }

    fn media_type() -> Option<&'static str>;
}

/// Marks a single value.
pub enum Plain {}
/// Marks a stream of steps.
pub enum Streamed {}
/// Marks a `Result` of a stream of steps.
pub enum TryStreamed {}

#[diagnostic::do_not_recommend]
impl<R: Send, T: IntoResult<R>> Returns<R, Plain> for T {
    fn resolve(self, call: &Call) -> impl Future<Output = HandlerResult<R>> + Send {
        ready(self.into_result(call))
    }

    fn schema() -> Option<RawJson> {
        T::output_schema()
    }

    fn media_type() -> Option<&'static str> {
        T::mime_type()
    }
}

#[diagnostic::do_not_recommend]
impl<R: Gather, S: Stream<Item: StepItem<R>> + Send + 'static> Returns<R, Streamed> for S {
    async fn resolve(self, call: &Call) -> HandlerResult<R> {
        let context = AsyncContext::new(call.clone());
        let mut steps = pin!(self);
        let mut outputs = Vec::new();
        while let Some(item) = steps.next().await {
            match item.into_step()? {
                Step::Progress(progress) => context.progress(progress).await,
                Step::Log(message) => context.send_log(message).await,
                Step::Output(output) => outputs.push(output.into_result(call)?),
            }
            // A stream that is always ready must not keep its thread from other calls.
            tokio::task::coop::consume_budget().await;
        }
        Ok(R::gather(outputs, <S::Item as StepItem<R>>::Output::output_schema))
    }

    fn schema() -> Option<RawJson> {
        schema_of_outputs(&<S::Item as StepItem<R>>::Output::output_schema()?)
    }

    fn media_type() -> Option<&'static str> {
        <S::Item as StepItem<R>>::Output::mime_type()
    }
}

#[diagnostic::do_not_recommend]
impl<R, S, E> Returns<R, TryStreamed> for Result<S, E>
where
    S: Returns<R, Streamed>,
    E: Into<HandlerError> + Send + 'static,
{
    async fn resolve(self, call: &Call) -> HandlerResult<R> {
        let steps = self.map_err(Into::into)?;
        steps.resolve(call).await
    }

    fn schema() -> Option<RawJson> {
        S::schema()
    }

    fn media_type() -> Option<&'static str> {
        S::media_type()
    }
}

/// A step, or a `Result` of one.
pub trait StepItem<R>: Send {
    type Output: IntoResult<R>;

    fn into_step(self) -> HandlerResult<Step<Self::Output>>;
}

impl<R, T: IntoResult<R>> StepItem<R> for Step<T> {
    type Output = T;

    fn into_step(self) -> HandlerResult<Self> {
        Ok(self)
    }
}

impl<R, T: IntoResult<R>, E: Into<HandlerError> + Send> StepItem<R> for Result<Step<T>, E> {
    type Output = T;

    fn into_step(self) -> HandlerResult<Step<T>> {
        self.map_err(Into::into)
    }
}

/// A result that can be put together from parts. The parts' contents are joined, and the other
/// fields are those of the first part.
pub trait Gather: Default + Send {
    fn append(&mut self, part: Self);

    /// Joins `parts`. `schema` returns the output schema of one part.
    fn gather(parts: Vec<Self>, _schema: fn() -> Option<RawJson>) -> Self {
        join(parts)
    }
}

fn join<R: Gather>(parts: Vec<R>) -> R {
    let joined = parts.into_iter().reduce(|mut whole, part| {
        whole.append(part);
        whole
    });
    joined.unwrap_or_default()
}

impl Gather for CallToolResult {
    fn append(&mut self, part: Self) {
        if part.failed() {
            self.is_error = Some(true);
        }
        self.content.extend(part.content);
    }

    fn gather(parts: Vec<Self>, schema: fn() -> Option<RawJson>) -> Self {
        if parts.len() == 1 || (parts.is_empty() && schema().is_none()) {
            return join(parts);
        }
        let outputs: Option<Vec<_>> =
            parts.iter().map(|part| part.structured_content.clone()).collect();
        let mut whole = join(parts);
        whole.structured_content = outputs
            .filter(|_| !whole.failed())
            .map(|outputs| RawJson::object(|object| _ = object.value(OUTPUTS, &outputs)));
        whole
    }
}

/// Returns the schema of a stream's structured content, given that of one `output`.
///
/// Returns `None` if the schema refers to a part of itself that would move.
fn schema_of_outputs(output: &RawJson) -> Option<RawJson> {
    let text = output.canonical();
    if text.matches(r##""$ref":"#"##).count() != text.matches(r##""$ref":"#/$defs/"##).count() {
        return None;
    }
    let mut output: JsonObject = output.decode().ok()?;
    let mut root: JsonObject = output.remove_entry("$defs").into_iter().collect_small();
    // Older revisions get any other kind of value wrapped in an object.
    if output.get("type").is_some_and(|name| name == "object") {
        root.insert("type".into(), "object".into());
    }
    let list = json!({"type": "array", "items": output});
    let several = json!({"type": "object", "properties": {OUTPUTS: list}, "required": [OUTPUTS]});
    root.insert("anyOf".into(), json!([output, several]));
    Some(crate::schema::encode(root, &[]))
}

impl Gather for ReadResourceResult {
    fn append(&mut self, part: Self) {
        self.contents.extend(part.contents);
    }
}

impl Gather for GetPromptResult {
    fn append(&mut self, part: Self) {
        self.messages.extend(part.messages);
    }
}
