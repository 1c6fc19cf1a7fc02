//! Lists that [page] by themselves.
//!
//! [page]: https://modelcontextprotocol.io/specification/2026-07-28/server/utilities/pagination

use std::collections::HashSet;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use tandem_mcp_core::protocol::{PromptInfo, ResourceInfo, ResourceTemplateInfo, ToolInfo};
use tandem_mcp_core::{JsonObject, Method, RawJson, RpcError};
use tandem_mcp_transport::{Error, ErrorKind};

use crate::Client;
use crate::request::{Options, Request, malformed, shared_options, wire_size};
use crate::watch::Sink;

const MOST_PAGES: usize = 10_000;
/// A whole list may be this many times the `message_size`.
const MOST_MESSAGES: usize = 8;

/// A list of the server's. Awaited it is a `Vec`; as a [`stream`](Self::stream) it fetches each
/// page when it is needed. Nothing is in it twice.
#[must_use = "a list is fetched only when it is awaited or streamed"]
pub struct List<T> {
    pager: Pager<T>,
}

/// The items of a [`List`]. It ends after an error.
#[must_use = "a list is fetched only when its stream is read"]
pub struct ListStream<T>(BoxStream<'static, Result<T, Error>>);

struct Pager<T> {
    client: Client,
    method: Method,
    key: &'static str,
    identify: fn(&T) -> &String,
    admit: fn(&Client, &T) -> bool,
    params: JsonObject,
    options: Options,
    cursor: Option<String>,
    cursors: HashSet<String>,
    seen: HashSet<String>,
    bytes: usize,
}

impl Client {
    /// The server's tools. Listing them also turns on the check of their output.
    pub fn list_tools(&self) -> List<ToolInfo> {
        let mut list = self.list(Method::ListTools, "tools", |tool: &ToolInfo| &tool.name);
        list.pager.admit = |client, tool| client.hub().tools.admit(tool, client.live().mirrors());
        list
    }

    /// The server's prompts.
    pub fn list_prompts(&self) -> List<PromptInfo> {
        self.list(Method::ListPrompts, "prompts", |prompt| &prompt.name)
    }

    /// The server's resources.
    pub fn list_resources(&self) -> List<ResourceInfo> {
        self.list(Method::ListResources, "resources", |resource| &resource.uri)
    }

    /// The server's resource templates.
    pub fn list_resource_templates(&self) -> List<ResourceTemplateInfo> {
        self.list(Method::ListResourceTemplates, "resourceTemplates", |each| &each.uri_template)
    }

    /// The list of any method that pages with cursors. `key` is the member of a page that holds
    /// the items, and `identify` tells them apart.
    pub fn list<T>(
        &self,
        method: Method,
        key: &'static str,
        identify: fn(&T) -> &String,
    ) -> List<T> {
        let (params, options, cursor, cursors, seen, bytes) = Default::default();
        let (client, admit) = (self.clone(), |_: &Client, _: &T| true);
        let pager = Pager {
            client,
            method,
            key,
            identify,
            admit,
            params,
            options,
            cursor,
            cursors,
            seen,
            bytes,
        };
        List { pager }
    }
}

impl<T: DeserializeOwned + Send + 'static> List<T> {
    /// The items, one by one.
    pub fn stream(self) -> ListStream<T> {
        let pages = stream::try_unfold(Some(self.pager), |pager| async {
            let Some(mut pager) = pager else { return Ok::<_, Error>(None) };
            let items = stream::iter(pager.next_page().await?).map(Ok);
            Ok(Some((items, pager.cursor.is_some().then_some(pager))))
        });
        ListStream(pages.try_flatten().boxed())
    }

    /// Sends this parameter with the request for each page.
    pub fn param(mut self, key: impl Into<String>, value: impl Into<serde_json::Value>) -> Self {
        self.pager.params.insert(key.into(), value.into());
        self
    }

    shared_options!();

    fn options(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.pager.options);
        self
    }
}

impl<T: DeserializeOwned> Pager<T> {
    /// Leaves `cursor` empty after the last page.
    async fn next_page(&mut self) -> Result<Vec<T>, Error> {
        let (hub, cursor) = (self.client.hub(), self.cursor.take());
        let mut request = Request::new(self.method.clone());
        request.rest =
            RawJson::object(|rest| _ = rest.extend(&self.params).optional("cursor", &cursor));
        request.options = self.options.clone();
        let page = match self.client.perform(request, Sink::Nobody).await {
            Ok(page) => page,
            // An empty cursor is valid, but some servers end a list with it and then refuse it.
            Err(error) if cursor.as_deref() == Some("") && is_invalid(&error) => Default::default(),
            Err(error) => {
                hub.cache.forget(&self.method, "");
                return Err(error);
            }
        };
        self.bytes += wire_size(&page);
        let most_bytes = hub.settings.limits.message_size.saturating_mul(MOST_MESSAGES);
        if self.cursors.len() >= MOST_PAGES || self.bytes > most_bytes {
            let problem = format!(
                "{} goes on past {MOST_PAGES} pages or {MOST_MESSAGES} times the message_size",
                self.method
            );
            return Err(Error::new(ErrorKind::Protocol, problem));
        }
        let mut items: Vec<T> = page.field(self.key).map_err(malformed)?.unwrap_or_default();
        items.retain(|item| {
            self.seen.insert((self.identify)(item).clone()) && (self.admit)(&self.client, item)
        });
        let next: Option<String> = page.field("nextCursor").map_err(malformed)?;
        self.cursor = next.filter(|next| self.cursors.insert(next.clone()));
        if self.cursor.is_none() && self.method == Method::ListTools {
            hub.tools.keep_only(&self.seen);
        }
        Ok(items)
    }
}

fn is_invalid(error: &Error) -> bool {
    error.rpc().is_some_and(|rpc| rpc.code == RpcError::INVALID_PARAMS)
}

impl<T: DeserializeOwned + Send + 'static> IntoFuture for List<T> {
    type Output = Result<Vec<T>, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.stream().try_collect())
    }
}

impl<T> ListStream<T> {
    /// The next item.
    pub async fn next(&mut self) -> Option<Result<T, Error>> {
        self.0.next().await
    }
}

impl<T> Stream for ListStream<T> {
    type Item = Result<T, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}
