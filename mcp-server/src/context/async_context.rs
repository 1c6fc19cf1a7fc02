//! The context of an `async fn` handler.

use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt, stream};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tandem_mcp_core::protocol::{
    CallToolResult, ElicitRequest, ListRootsResult, LogLevel, LogMessage, Progress,
    ReadResourceResult, Root, SampleRequest, SampleResult, ToolInfo,
};
use tandem_mcp_core::{Adapt, JsonObject, Method, RawJson, RpcError};

use super::answer::{Answer, ReadAnswer, decode, encode_object, fail};
use super::conversation::Conversation;
use super::elicit::{read_answer, read_confirmation};
use super::names::*;
use super::track::ItemCounter;
use super::{Elicited, Form, Sample, shared_methods};
use crate::dispatch::nested;
use crate::execution::input::{Asker, Question, once};
use crate::schema::ReplySchema;
use crate::{AskError, Call, HandlerResult};

/// Lets an `async fn` handler log, report progress, ask its client, and notice a cancellation.
///
/// A handler gets one by taking a parameter of this type. It works the same on every transport and
/// revision. A plain `fn` handler takes [`SyncContext`](crate::SyncContext) instead. Cloning is
/// cheap, and a clone can be moved to another task.
///
/// | To | Use |
/// |---|---|
/// | Log | [`info`](Self::info), [`warn`](Self::warn), [`log`](Self::log) |
/// | Report progress | [`progress`](Self::progress), [`track`](Self::track) |
/// | Ask the user | [`confirm`](Self::confirm), [`elicit`](Self::elicit), [`elicit_with`](Self::elicit_with), [`elicit_url`](Self::elicit_url) |
/// | Ask the client | [`sample`](Self::sample), [`sample_as`](Self::sample_as), [`roots`](Self::roots) |
/// | Use the server as the caller | [`call_tool`](Self::call_tool), [`list_tools`](Self::list_tools), [`read_resource`](Self::read_resource) |
/// | Stop early | [`cancelled`](Self::cancelled), [`is_cancelled`](Self::is_cancelled) |
///
/// Logs and progress arrive in order, and before the result. Sending waits while the client is
/// behind with reading.
///
/// An answer can take minutes, so hold no lock across a question. An answer that does not fit the
/// question never reaches the handler: the question is sent up to three times, and then fails.
///
/// # Examples
///
/// ```
/// use tandem_mcp::prelude::*;
///
/// /// Empties the bin.
/// #[tool(destructive)]
/// async fn empty_bin(ctx: AsyncContext) -> HandlerResult<&'static str> {
///     if !ctx.confirm("Empty the bin?").await? {
///         return Ok("Kept");
///     }
///     ctx.progress(100).await;
///     Ok("Emptied")
/// }
/// # Server::builder("bin", "1").with(handlers![empty_bin]).build().unwrap();
/// ```
#[derive(Clone, Debug)]
pub struct AsyncContext {
    call: Call,
    options: AskOptions,
}

/// What a handler has chosen for the questions of one context.
#[derive(Clone, Debug, Default)]
struct AskOptions {
    key: Option<String>,
    timeout: Option<Duration>,
}

impl AsyncContext {
    /// Creates the context of `call`, for use in middleware and custom methods.
    pub fn new(call: Call) -> Self {
        Self { call, options: AskOptions::default() }
    }

    /// Logs at the `debug` level, which a client gets only if it has asked for that level.
    pub async fn debug(&self, message: impl Into<String>) {
        self.send_log(LogMessage::new(LogLevel::Debug, message.into())).await;
    }

    /// Logs at the `info` level. See [`log`](Self::log) for who receives the line.
    ///
    /// # Examples
    ///
    /// ```
    /// # use tandem_mcp::prelude::*;
    /// # async fn example(ctx: AsyncContext) -> HandlerResult {
    /// ctx.info("Connecting to the database").await;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn info(&self, message: impl Into<String>) {
        self.send_log(LogMessage::new(LogLevel::Info, message.into())).await;
    }

    /// Logs at the `warning` level.
    pub async fn warn(&self, message: impl Into<String>) {
        self.send_log(LogMessage::new(LogLevel::Warning, message.into())).await;
    }

    /// Logs at the `error` level.
    pub async fn error(&self, message: impl Into<String>) {
        self.send_log(LogMessage::new(LogLevel::Error, message.into())).await;
    }

    /// Logs text or any other data, to `tracing` and to a client that wants this level.
    ///
    /// A 2026-07-28 client gets the levels that its request asks for, and by default none. Any
    /// other client gets `info` and above until it sets a level.
    ///
    /// # Examples
    ///
    /// ```
    /// # use tandem_mcp::prelude::*;
    /// # async fn example(ctx: AsyncContext) -> HandlerResult {
    /// ctx.log(LogLevel::Notice, json!({"imported": 120, "skipped": 3})).await;
    /// # Ok(())
    /// # }
    /// ```
    pub fn log(&self, level: LogLevel, data: impl Serialize) -> impl Future<Output = ()> + Send {
        let data = serde_json::to_value(data).unwrap_or_else(|error| error.to_string().into());
        self.send_log(LogMessage::new(level, data))
    }

    /// Logs a whole [`LogMessage`], which can also name a logger.
    pub async fn send_log(&self, line: LogMessage) {
        self.call.execution_state().send_log(line).await;
    }

    /// Reports progress, as a number out of 100 or as a [`Progress`].
    ///
    /// The report is dropped if the client has not asked for progress, or if its value is not
    /// greater than the last one.
    ///
    /// # Examples
    ///
    /// ```
    /// # use tandem_mcp::prelude::*;
    /// # async fn example(ctx: AsyncContext) -> HandlerResult {
    /// ctx.progress(Progress::of(3, 10).message("Resizing images")).await;
    /// # Ok(())
    /// # }
    /// ```
    pub fn progress(&self, progress: impl Into<Progress>) -> impl Future<Output = ()> + Send {
        self.call.execution_state().send_progress(progress.into())
    }

    /// Wraps a stream so that consuming it reports progress.
    ///
    /// An item counts as done when the next is requested. The reports have a total if the stream
    /// knows its exact length.
    ///
    /// # Examples
    ///
    /// ```
    /// # use tandem_mcp::prelude::*;
    /// # async fn example(ctx: AsyncContext) -> HandlerResult {
    /// let mut files = ctx.track(tandem_mcp::stream::iter(["a.txt", "b.txt"]));
    /// while let Some(file) = files.next().await {
    ///     ctx.info(format!("Indexing {file}")).await;
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn track<S: Stream>(&self, items: S) -> impl Stream<Item = S::Item> + Unpin + use<S> {
        let start = (self.clone(), ItemCounter::new(items.size_hint()), Box::pin(items));
        Box::pin(stream::unfold(start, |(ctx, mut counter, mut items)| async move {
            if let Some(progress) = counter.advance() {
                ctx.progress(progress).await;
            }
            let item = items.next().await?;
            Some((item, (ctx, counter, items)))
        }))
    }

    /// Checks that the client still waits for this call.
    ///
    /// This sends `ping` if the client can take requests from the server. Otherwise, as on
    /// 2026-07-28, it only checks that the call has not been cancelled.
    ///
    /// # Errors
    ///
    /// Fails if the call has been cancelled, or if the client does not answer the `ping` in time.
    pub async fn ping(&self) -> Result<(), AskError> {
        self.asker().ping().await
    }

    /// Asks the user for a `T`, with a form.
    ///
    /// `T` is a string, a number, a boolean, an enum of unit variants, a list of such an enum, or a
    /// struct of those, which may be nested. The answer is validated against its schema. If it is
    /// rejected, the user sees the form again with the reason, up to three times in all.
    ///
    /// To prefill the form or to check it across fields, use [`elicit_with`](Self::elicit_with).
    ///
    /// # Errors
    ///
    /// Fails if the client cannot be asked or gives no usable answer in time. See [`AskError`].
    /// It also fails if `T` cannot be shown as a form.
    ///
    /// # Examples
    ///
    /// ```
    /// use tandem_mcp::prelude::*;
    ///
    /// #[derive(serde::Deserialize, JsonSchema)]
    /// struct Guest {
    ///     name: String,
    /// }
    ///
    /// /// Greets the user by name.
    /// #[tool(read_only)]
    /// async fn greet(ctx: AsyncContext) -> HandlerResult<String> {
    ///     Ok(match ctx.elicit::<Guest>("Who are you?").await? {
    ///         Elicited::Accepted(guest) => format!("Hello, {}", guest.name),
    ///         Elicited::Declined | Elicited::Cancelled => "Hello".to_owned(),
    ///     })
    /// }
    /// ```
    pub fn elicit<T>(&self, message: impl Into<String>) -> Answer<Elicited<T>>
    where
        T: JsonSchema + DeserializeOwned + Send + 'static,
    {
        self.elicit_with(Form::new(message))
    }

    /// Asks the user to fill in a [`Form`], which can be prefilled and have checks of its own.
    ///
    /// # Errors
    ///
    /// Fails as [`elicit`](Self::elicit) does.
    ///
    /// # Examples
    ///
    /// ```
    /// # use tandem_mcp::prelude::*;
    /// # async fn example(ctx: AsyncContext) -> HandlerResult {
    /// let form = Form::new("Name the branch")
    ///     .prefill("fix-login".to_owned())
    ///     .validate(|name| if name == "main" { Err("That name is taken") } else { Ok(()) });
    /// let name = ctx.elicit_with(form).await?.accepted();
    /// # Ok(())
    /// # }
    /// ```
    pub fn elicit_with<T>(&self, form: Form<T>) -> Answer<Elicited<T>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let ctx = self.clone();
        let ask = move |request| ctx.ask_user(request, read_answer);
        Box::pin(form.run(self.protocol_version(), ask))
    }

    /// Asks the user to fill in a form whose schema is given as JSON, for forms that are known only
    /// at run time. [`Form::from_schema`] says in which order the fields are shown.
    ///
    /// # Errors
    ///
    /// Fails if the client cannot be asked or gives no usable answer in time. See [`AskError`].
    /// It also fails if `schema` cannot be shown as a form.
    ///
    /// # Examples
    ///
    /// ```
    /// # use tandem_mcp::prelude::*;
    /// # async fn example(ctx: AsyncContext) -> HandlerResult {
    /// let schema = json!({"type": "object", "properties": {"city": {"type": "string"}}});
    /// if let Some(values) = ctx.elicit_form("Where to?", schema).await?.accepted() {
    ///     ctx.info(format!("Going to {:?}", values.get("city"))).await;
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn elicit_form(
        &self,
        message: impl Into<String>,
        schema: impl Into<RawJson>,
    ) -> Answer<Elicited<JsonObject>> {
        self.elicit_with(Form::from_schema(message, schema))
    }

    /// Asks the user for consent, with a form that has one required boolean.
    ///
    /// The answer is `true` only if the user accepts the form with that field set to `true`. It is
    /// `false` if the user declines or dismisses the form, or if the client accepts it without
    /// the field.
    ///
    /// # Errors
    ///
    /// Fails if the client cannot be asked or gives no usable answer in time. See [`AskError`].
    ///
    /// # Examples
    ///
    /// ```
    /// # use tandem_mcp::prelude::*;
    /// # async fn example(ctx: AsyncContext) -> HandlerResult {
    /// if !ctx.confirm("Delete 3 files?").await? {
    ///     return Err(HandlerError::message("The user did not agree"));
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn confirm(&self, message: impl Into<String>) -> Answer<bool> {
        self.ask_user(ElicitRequest::confirmation(message), read_confirmation)
    }

    /// Asks the user to visit a URL, for secrets that must not pass through the client.
    ///
    /// Acceptance means only that the user has agreed to go there. The page must tell the server
    /// when the user is done, and must check that its visitor is the same user.
    ///
    /// # Errors
    ///
    /// Fails if the client cannot be asked or gives no usable answer in time. See [`AskError`].
    ///
    /// # Examples
    ///
    /// ```
    /// # use tandem_mcp::prelude::*;
    /// # async fn example(ctx: AsyncContext) -> HandlerResult {
    /// let answer = ctx.elicit_url("Link your account", "https://example.com/link").await?;
    /// if let Elicited::Accepted(visit) = answer {
    ///     // Wait here until the page reports that the account is linked.
    ///     visit.complete();
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn elicit_url(
        &self,
        message: impl Into<String>,
        url: impl Into<String>,
    ) -> Answer<Elicited<UrlVisit>> {
        let visit = self.url_visit(message, url);
        self.ask_user(visit.request(), move |answer| {
            Ok(read_answer(answer)?.with_answer(visit.clone()))
        })
    }

    /// Asks the client's model to answer a text, or a [`Sample`] with more settings.
    ///
    /// With [`Sample::run_tools`], this runs the tools that the model uses and asks it again, until
    /// it gives a final reply.
    ///
    /// # Errors
    ///
    /// Fails if the client cannot be asked or gives no usable answer in time. See [`AskError`].
    /// It also fails if the model still uses tools after its [`max_turns`](Sample::max_turns).
    ///
    /// # Examples
    ///
    /// ```
    /// # use tandem_mcp::prelude::*;
    /// # async fn example(ctx: AsyncContext) -> HandlerResult {
    /// let sample = Sample::new("Suggest a title for a note on bees").max_tokens(20);
    /// let title = ctx.sample(sample).await?.text()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn sample(&self, sample: impl Into<Sample>) -> Answer<SampleResult> {
        let conversation = self.converse(sample.into());
        Box::pin(async move { conversation?.reply().await })
    }

    /// Asks the client's model for a `T`.
    ///
    /// The model is shown the schema of `T`, and its reply is validated against that schema and its
    /// constraints. Code fences and prose around the JSON do no harm. If the reply is rejected, the
    /// model is asked again with the reason, up to [`max_attempts`](Sample::max_attempts) times in
    /// all. It may use the tools of [`Sample::run_tools`] first.
    ///
    /// # Errors
    ///
    /// Fails as [`sample`](Self::sample) does, and with
    /// [`InvalidAnswer`](crate::AskErrorKind::InvalidAnswer) if no reply is a valid `T`.
    ///
    /// # Examples
    ///
    /// ```
    /// # use tandem_mcp::prelude::*;
    /// #[derive(serde::Deserialize, JsonSchema)]
    /// struct Triage {
    ///     /// From 1, a blemish, to 5, an outage.
    ///     #[schemars(range(min = 1, max = 5))]
    ///     severity: u8,
    /// }
    ///
    /// # async fn example(ctx: AsyncContext) -> HandlerResult {
    /// let triage: Triage = ctx.sample_as("Classify this report: nobody can log in").await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn sample_as<T>(&self, sample: impl Into<Sample>) -> Answer<T>
    where
        T: JsonSchema + DeserializeOwned + Send + 'static,
    {
        let conversation = self.converse(sample.into());
        Box::pin(async move {
            let schema = ReplySchema::of::<T>().map_err(AskError::usage)?;
            conversation?.typed_reply(&schema).await
        })
    }

    /// Asks for the client's roots, the directories that it offers the server to work in.
    ///
    /// The client is asked each time.
    ///
    /// # Errors
    ///
    /// Fails if the client cannot be asked or gives no usable answer in time. See [`AskError`].
    ///
    /// # Examples
    ///
    /// ```
    /// # use tandem_mcp::prelude::*;
    /// # async fn example(ctx: AsyncContext) -> HandlerResult {
    /// for root in ctx.roots().await? {
    ///     ctx.info(format!("Searching {}", root.uri)).await;
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn roots(&self) -> Answer<Vec<Root>> {
        self.ask_roots(|answer| decode(answer).map(|list: ListRootsResult| list.roots))
    }

    /// Calls one of the server's tools as the caller, through the guards and the middleware.
    ///
    /// `arguments` serializes as an object, or is `()`. A handler of a mounted server names the
    /// tools of that server, without a prefix.
    ///
    /// The tool's logs and questions go to the caller, and its progress is added to this call's. It
    /// is cancelled with this call, or when the future is dropped. A tool that is not `read_only`
    /// still runs to its end then. With `Http::replay`, a tool that has finished is not run again in
    /// a later round, which gets the same result.
    ///
    /// # Errors
    ///
    /// Fails with the error that the caller would get, for example if the tool is unknown or a guard
    /// refuses it. It also fails past the server's [`call_depth`](crate::ServerLimits::call_depth()).
    /// A tool's own failure is a result whose [`failed`](CallToolResult::failed) is true.
    ///
    /// If this handler or a tool that it calls may write, an error that would make the client send
    /// its request again, such as a missing scope, leaves the handler as an internal error.
    ///
    /// # Examples
    ///
    /// ```
    /// # use tandem_mcp::prelude::*;
    /// # async fn example(ctx: AsyncContext) -> HandlerResult<CallToolResult> {
    /// let found = ctx.call_tool("search", json!({"query": "bees"})).await?;
    /// if found.failed() {
    ///     return Ok(found);
    /// }
    /// let ids: Vec<u64> = found.parse()?;
    /// Ok(ctx.call_tool("archive", json!({"ids": ids})).await?)
    /// # }
    /// ```
    pub fn call_tool(
        &self,
        name: impl Into<String>,
        arguments: impl Serialize,
    ) -> BoxFuture<'static, Result<CallToolResult, RpcError>> {
        let call = self.call.clone();
        let name = name.into();
        let arguments = encode_object(&arguments).map_err(RpcError::invalid_params);
        Box::pin(async move { nested::call_tool(&call, &name, arguments?, None).await })
    }

    /// Lists the server's tools as the caller sees them.
    ///
    /// A handler of a mounted server gets the tools of that server, without a prefix.
    ///
    /// # Errors
    ///
    /// Fails if middleware refuses the request, or past the server's
    /// [`call_depth`](crate::ServerLimits::call_depth()).
    ///
    /// # Examples
    ///
    /// ```
    /// # use tandem_mcp::prelude::*;
    /// # async fn example(ctx: AsyncContext) -> HandlerResult {
    /// let tools = ctx.list_tools().await?;
    /// let readers = tools.into_iter().filter(|tool| tool.is_read_only()).map(|tool| tool.name);
    /// let reply = ctx.sample(Sample::new("What is new?").run_tools_named(readers)).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn list_tools(&self) -> BoxFuture<'static, Result<Vec<ToolInfo>, RpcError>> {
        let call = self.call.clone();
        Box::pin(async move { nested::list_tools(&call).await })
    }

    /// Reads one of the server's resources as the caller, through the guards and the middleware.
    ///
    /// The resource's handler runs as the tool of [`call_tool`](Self::call_tool) does, except that
    /// it runs again in each round of a replayed call.
    ///
    /// # Errors
    ///
    /// Fails with the error that the caller would get, for example if there is no such resource. It
    /// also fails past the server's [`call_depth`](crate::ServerLimits::call_depth()).
    ///
    /// # Examples
    ///
    /// ```
    /// # use tandem_mcp::prelude::*;
    /// # async fn example(ctx: AsyncContext) -> HandlerResult {
    /// let note = ctx.read_resource("note://7").await?;
    /// ctx.info(format!("The note has {} parts", note.contents.len())).await;
    /// # Ok(())
    /// # }
    /// ```
    pub fn read_resource(
        &self,
        uri: impl Into<String>,
    ) -> BoxFuture<'static, Result<ReadResourceResult, RpcError>> {
        let call = self.call.clone();
        let uri = uri.into();
        Box::pin(async move { nested::read_resource(&call, &uri).await })
    }

    /// Runs `work`, unless an earlier round of this call has done so under the same `key`. Then it
    /// returns that round's result.
    ///
    /// This matters only with `Http::replay`, where each answer runs the handler from its start.
    /// Elsewhere it simply runs `work`. It is not exactly-once: a client that sends an old request
    /// again repeats the steps after it.
    ///
    /// # Errors
    ///
    /// Returns the error of `work`, which is not recorded. With replay, it also fails if the result
    /// cannot be encoded as JSON and decoded again, and a question inside `work` fails.
    ///
    /// # Examples
    ///
    /// ```
    /// use tandem_mcp::prelude::*;
    /// # async fn hold_a_seat() -> std::io::Result<u32> { Ok(12) }
    ///
    /// /// Books a seat.
    /// #[tool]
    /// async fn book(ctx: AsyncContext) -> HandlerResult<bool> {
    ///     let seat = ctx.once("hold", async { Ok(hold_a_seat().await?) }).await?;
    ///     Ok(ctx.confirm(format!("Take seat {seat}?")).await?)
    /// }
    /// # Server::builder("seats", "1").with(handlers![book]).build().unwrap();
    /// ```
    pub async fn once<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        work: impl Future<Output = HandlerResult<T>>,
    ) -> HandlerResult<T> {
        once::run(self.call.execution_state(), key, work).await
    }

    /// Returns a context whose question has the given key on 2026-07-28.
    ///
    /// A client that knows the key may send the answer with its first request, and is then not
    /// asked. Two questions that are open at the same time cannot share a key.
    ///
    /// # Examples
    ///
    /// ```
    /// # use tandem_mcp::prelude::*;
    /// # async fn example(ctx: AsyncContext) -> HandlerResult {
    /// let agreed = ctx.with_key("terms").confirm("Do you accept the terms?").await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn with_key(&self, key: impl Into<String>) -> Self {
        let options = AskOptions { key: Some(key.into()), ..self.options };
        Self { call: self.call.clone(), options }
    }

    /// Returns a context whose questions wait for `timeout`, instead of the server's
    /// [`answer_timeout`](crate::ServerLimits::answer_timeout()).
    ///
    /// # Examples
    ///
    /// ```
    /// # use tandem_mcp::prelude::*;
    /// # use std::time::Duration;
    /// # async fn example(ctx: AsyncContext) -> HandlerResult {
    /// let agreed = ctx.with_timeout(Duration::from_secs(30)).confirm("Continue?").await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        let options = AskOptions { timeout: Some(timeout), ..self.options.clone() };
        Self { call: self.call.clone(), options }
    }

    /// Completes when the call is cancelled. Use it in `select!` to stop early.
    ///
    /// A handler that only reads does not need this, since its future is dropped. A tool that is
    /// not `read_only` runs on after a cancellation, so that no write is left half done.
    ///
    /// # Examples
    ///
    /// ```
    /// # use tandem_mcp::prelude::*;
    /// # async fn export() {}
    /// # async fn remove_partial_export() {}
    /// # async fn example(ctx: AsyncContext) -> HandlerResult {
    /// tokio::select! {
    ///     () = export() => {}
    ///     () = ctx.cancelled() => remove_partial_export().await,
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn cancelled(&self) {
        self.call.execution_state().cancellation().wait().await;
    }

    shared_methods!();

    /// Returns the call that this context belongs to.
    pub fn call(&self) -> &Call {
        &self.call
    }

    pub(super) fn asker(&self) -> Asker<'_> {
        let default_timeout = self.server().server_limits().answer_timeout;
        let timeout = self.options.timeout.unwrap_or(default_timeout);
        Asker::new(&self.call, self.options.key.as_deref(), timeout)
    }

    fn converse(
        &self,
        sample: Sample,
    ) -> Result<Conversation<impl Fn(SampleRequest) -> Answer<SampleResult> + use<>>, AskError>
    {
        let ctx = self.clone();
        Conversation::new(&self.call, sample, move |request| ctx.ask_model(request, decode))
    }

    pub(super) fn ask_user<T: Send + 'static>(
        &self,
        mut request: ElicitRequest,
        read: impl ReadAnswer<T>,
    ) -> Answer<T> {
        let capability = request.needs();
        let revision = self.protocol_version();
        if !request.fits(revision) && self.asker().check(capability).is_ok() {
            return fail(AskError::no_way("its revision has no forms with multiple choice"));
        }
        request.adapt(revision);
        self.ask(Question::new(capability, Method::Elicit, request.to_params()), read)
    }

    pub(super) fn ask_model<T: Send + 'static>(
        &self,
        mut request: SampleRequest,
        read: impl ReadAnswer<T>,
    ) -> Answer<T> {
        let capability = request.needs();
        request.adapt(self.protocol_version());
        let params = RawJson::object(|params| _ = params.flatten(&request));
        self.ask(Question::new(capability, Method::Sample, params), read)
    }

    pub(super) fn ask_roots<T: Send + 'static>(&self, read: impl ReadAnswer<T>) -> Answer<T> {
        self.ask(Question::new(Ability::Roots, Method::ListRoots, RawJson::EMPTY_OBJECT), read)
    }

    fn ask<T: Send + 'static>(&self, question: Question, read: impl ReadAnswer<T>) -> Answer<T> {
        let ctx = self.clone();
        Box::pin(async move { ctx.asker().ask(question, read).await })
    }
}
