//! The [HTTP+SSE](https://modelcontextprotocol.io/specification/2024-11-05/basic/transports#http-with-sse)
//! transport: one stream carries all that the server sends, and the session ends with it.

use std::fmt::Display;
use std::sync::Arc;

use http::{Method, StatusCode};
use http_body::Body;
use tandem_mcp_core::rpc::Frame;

use super::endpoint::Endpoint;
use super::events::EventStream;
use super::media::{Accepts, not_acceptable};
use super::response::{self, Refusal, Response};
use super::service::Head;
use super::sessions::{HttpSession, InUse};
use crate::{Queue, Scope, Session, SessionId, TransportKind, receive};

const SESSION_PARAMETER: &str = "sessionId=";

impl Endpoint {
    pub(super) async fn sse(
        self: &Arc<Self>,
        head: Head,
        body: impl Body<Error: Display>,
    ) -> Result<Response, Refusal> {
        let mut query = head.parts.uri.query().unwrap_or_default().split('&');
        let id = query.find_map(|pair| pair.strip_prefix(SESSION_PARAMETER)).map(str::to_owned);
        match (&head.parts.method, id) {
            (&Method::GET, _) => self.open_sse(head),
            (&Method::POST, Some(id)) => self.post_sse(&id, head, body).await,
            _ => Err(Refusal::wrong_method("GET")),
        }
    }

    fn open_sse(self: &Arc<Self>, head: Head) -> Result<Response, Refusal> {
        if !Accepts::of(&head.parts.headers).events {
            return Err(not_acceptable("text/event-stream"));
        }
        let queue = Arc::new(Queue::with_patience(self.service.limits().write_timeout));
        let mut session = Session::with_id(SessionId::random());
        session.on_stateless_server = self.config.stateless;
        session.set_channel(queue.clone());
        let session = HttpSession::open(session, &head.into_context(TransportKind::Sse));
        let id = self.sessions.insert(&session)?;

        // Only a query, so that the client posts to the URL it knows, behind whatever prefix.
        let opening = format!("event: endpoint\ndata: ?{SESSION_PARAMETER}{id}\n\n");
        let guard = EndsSession { endpoint: self.clone(), session };
        Ok(response::events(EventStream::plain(
            queue,
            opening.into(),
            guard,
            self.config.keep_alive,
        )))
    }

    async fn post_sse(
        &self,
        id: &str,
        head: Head,
        body: impl Body<Error: Display>,
    ) -> Result<Response, Refusal> {
        let limits = self.service.limits();
        let bytes = self.read_json(&head.parts.headers, body, limits.message_size).await?;
        let transport = head.into_context(TransportKind::Sse);
        let session = self.sessions.get(id, &transport)?.session.clone();
        let channel = session.channel().expect("the session opened with its stream");
        channel.holds_less_than(limits.message_size).await;

        let frame = Frame::decode(bytes, limits.json_depth);
        let refusal = frame.as_ref().err().map(|bad| Refusal::from(bad.error.clone()));
        receive(&self.service, &self.sender(transport, Scope::Session(session)), frame, &channel);
        refusal.map_or(Ok(response::empty(StatusCode::ACCEPTED)), Err)
    }
}

struct EndsSession {
    endpoint: Arc<Endpoint>,
    session: InUse,
}

impl Drop for EndsSession {
    fn drop(&mut self) {
        self.endpoint.sessions.end(&self.session);
    }
}
