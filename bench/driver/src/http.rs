//! Load over HTTP/1.1. It writes straight to the socket, since a full client would cost more per
//! call than the servers that it has to keep busy.

use std::{cell::RefCell, io::Write, net::SocketAddr, time::Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::FutureExt;
use httparse::Status;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::unconstrained,
};

use crate::{
    asks::{Asks, Received},
    calls::{Calls, excerpt},
    workload::{INITIALIZE, INITIALIZED, Revision, check_initialize_reply},
};

pub struct Connection {
    stream: TcpStream,
    address: SocketAddr,
    /// The request line and the headers that every request has.
    head: String,
    /// The protocol's headers, for the requests to come.
    pub headers: String,
    request: Vec<u8>,
    received: Vec<u8>,
    /// How much of `received` has been taken apart.
    parsed: usize,
    body: Vec<u8>,
}

struct Head {
    status: u16,
    /// None for a chunked body.
    content_length: Option<usize>,
    is_event_stream: bool,
    session: Option<String>,
}

/// The protocol's headers for requests outside a session.
pub fn headers(method: &str, tool: Option<&str>, revision: Revision) -> String {
    let mut headers = format!("mcp-protocol-version: {}\r\n", revision.name());
    if revision == Revision::PerRequest {
        headers += &format!("mcp-method: {method}\r\n");
        headers.extend(tool.map(|tool| format!("mcp-name: {tool}\r\n")));
    }
    headers
}

impl Connection {
    pub async fn open(address: SocketAddr, headers: String) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let head = format!(
            "POST /mcp HTTP/1.1\r\nhost: {address}\r\ncontent-type: application/json\r\n\
             accept: application/json, text/event-stream\r\n"
        );
        Ok(Self {
            stream,
            address,
            head,
            headers,
            request: vec![],
            received: vec![],
            parsed: 0,
            body: vec![],
        })
    }

    /// Opens a new session, in which the requests to come are made.
    pub async fn open_session(&mut self) -> Result<()> {
        self.headers.clear();
        let head = self.post(INITIALIZE.as_bytes()).await?;
        check_initialize_reply(self.messages(&head).next().unwrap_or_default())?;
        let session = head.session.context("`initialize` opened no session")?;
        let version = Revision::Handshake.name();
        self.headers = format!("mcp-protocol-version: {version}\r\nmcp-session-id: {session}\r\n");
        self.post(INITIALIZED.as_bytes()).await?;
        Ok(())
    }

    /// Makes one call after another, and at least one.
    pub async fn call_until(&mut self, deadline: Instant, calls: &RefCell<Calls>) -> Result<()> {
        let mut request = Vec::new();
        loop {
            request.clear();
            let mut call = calls.borrow_mut().start(&mut request)?;
            let head = self.post(&request).await?;
            let (mut calls, mut ended) = (calls.borrow_mut(), false);
            for bytes in self.messages(&head) {
                ensure!(!ended, "a message after the result: {}", excerpt(bytes));
                let message = calls.identify(bytes)?;
                ended = calls.check(&mut call, &message)?;
            }
            ensure!(ended, "a response without a result");
            if Instant::now() >= deadline {
                return Ok(());
            }
        }
    }

    /// Opens another connection, in the same session if there is one.
    pub async fn sibling(&self) -> Result<Self> {
        Self::open(self.address, self.headers.clone()).await
    }

    /// Makes a 2026-07-28 call that is asked a question, and retries it with the answer.
    pub async fn ask_and_retry(&mut self, asks: &RefCell<Asks>) -> Result<()> {
        let mut request = Vec::with_capacity(1024);
        let call = asks.borrow_mut().start(&mut request)?;
        for expected in [Received::Question, Received::Result] {
            let head = self.post(&request).await?;
            request.clear();
            let received =
                asks.borrow_mut().receive(self.message(&head)?, Some(call), &mut request)?;
            ensure!(received == expected, "a {received:?} in place of a {expected:?}");
        }
        Ok(())
    }

    /// Makes a call in a session, and posts the answer to its question on the connection `other`.
    pub async fn ask_in_session(&mut self, other: &mut Self, asks: &RefCell<Asks>) -> Result<()> {
        let mut request = Vec::with_capacity(256);
        let call = asks.borrow_mut().start(&mut request)?;
        let head = self.start_post(&request).await?;
        if head.content_length.is_some() {
            self.read_rest(&head).await?;
            bail!("a reply in place of a question: {}", excerpt(&self.body));
        }
        while self.messages(&head).next().is_none() {
            ensure!(self.read_chunk().await?, "a response without a question");
        }

        request.clear();
        let received = asks.borrow_mut().receive(self.message(&head)?, Some(call), &mut request)?;
        ensure!(received == Received::Question, "a result in place of a question");
        other.post(&request).await?;

        self.body.clear();
        self.read_rest(&head).await?;
        let received = asks.borrow_mut().receive(self.message(&head)?, Some(call), &mut request)?;
        ensure!(received == Received::Result, "a second question");
        Ok(())
    }

    /// Opens the session's stream for messages that belong to no call.
    pub async fn open_stream(&mut self) -> Result<()> {
        let request = format!(
            "GET /mcp HTTP/1.1\r\nhost: {}\r\naccept: text/event-stream\r\n{}\r\n",
            self.address, self.headers
        );
        self.stream.write_all(request.as_bytes()).await?;
        let head = self.read_head().await?;
        let is_open = head.status == 200 && head.is_event_stream && head.content_length.is_none();
        ensure!(is_open, "HTTP {} in place of a stream", head.status);
        Ok(())
    }

    /// Reads what has come on the stream so far, and fails if the stream has ended.
    pub async fn check_stream(&mut self) -> Result<()> {
        while let Some(has_more) = unconstrained(self.read_chunk()).now_or_never() {
            ensure!(has_more?, "the server ended a stream");
        }
        Ok(())
    }

    /// The one message in the body.
    fn message(&self, head: &Head) -> Result<&[u8]> {
        let mut messages = self.messages(head);
        let message = messages.next().context("a response without a message")?;
        ensure!(messages.next().is_none(), "a message too many: {}", excerpt(&self.body));
        Ok(message)
    }

    /// The messages in the latest response.
    fn messages(&self, head: &Head) -> impl Iterator<Item = &[u8]> {
        let (whole, events) = if head.is_event_stream {
            (&[][..], &self.body[..])
        } else {
            (&self.body[..], &[][..])
        };
        let mut start = 0;
        let lines = memchr::memchr_iter(b'\n', events)
            .map(move |end| &events[std::mem::replace(&mut start, end + 1)..end]);
        let data = lines.filter_map(|line| line.strip_prefix(b"data:"));
        data.chain([whole]).map(<[u8]>::trim_ascii).filter(|message| !message.is_empty())
    }

    async fn post(&mut self, body: &[u8]) -> Result<Head> {
        let head = self.start_post(body).await?;
        self.read_rest(&head).await?;
        Ok(head)
    }

    /// Posts `body`, and reads the response only as far as its head.
    async fn start_post(&mut self, body: &[u8]) -> Result<Head> {
        self.request.clear();
        write!(
            self.request,
            "{}{}content-length: {}\r\n\r\n",
            self.head,
            self.headers,
            body.len()
        )?;
        self.request.extend_from_slice(body);
        self.stream.write_all(&self.request).await?;
        self.read_head().await
    }

    async fn read_head(&mut self) -> Result<Head> {
        self.received.clear();
        self.body.clear();
        loop {
            self.receive().await?;
            if let Some((head, size)) = Head::parse(&self.received)? {
                self.parsed = size;
                return Ok(head);
            }
        }
    }

    /// Reads the body to its end, and fails if the status is not a success.
    async fn read_rest(&mut self, head: &Head) -> Result<()> {
        match head.content_length {
            Some(length) => self.read_body(self.parsed, length, 0).await?,
            None => while self.read_chunk().await? {},
        }
        ensure!(head.status < 300, "HTTP {}: {}", head.status, excerpt(&self.body));
        Ok(())
    }

    /// Adds one chunk to the body. False if the body has ended.
    async fn read_chunk(&mut self) -> Result<bool> {
        const CRLF: usize = 2;
        loop {
            let size = httparse::parse_chunk_size(&self.received[self.parsed..]);
            match size.ok().context("a bad chunk")? {
                Status::Partial => self.receive().await?,
                Status::Complete((prefix, length)) => {
                    self.read_body(self.parsed + prefix, length.try_into()?, CRLF).await?;
                    return Ok(length > 0);
                }
            }
        }
    }

    async fn read_body(&mut self, start: usize, length: usize, padding: usize) -> Result<()> {
        while self.received.len() < start + length + padding {
            self.receive().await?;
        }
        self.body.extend_from_slice(&self.received[start..start + length]);
        self.parsed = start + length + padding;
        Ok(())
    }

    async fn receive(&mut self) -> Result<()> {
        self.received.reserve(1 << 17);
        let count = self.stream.read_buf(&mut self.received).await?;
        ensure!(count > 0, "the server closed the connection");
        Ok(())
    }
}

impl Head {
    /// The head and its size, once all of it has come.
    fn parse(bytes: &[u8]) -> Result<Option<(Self, usize)>> {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut response = httparse::Response::new(&mut headers);
        let Status::Complete(size) = response.parse(bytes)? else { return Ok(None) };
        let header = |name: &str| {
            let header = response.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name))?;
            str::from_utf8(header.value).ok()
        };
        let head = Self {
            status: response.code.context("a response without a status")?,
            content_length: header("content-length").map(str::parse).transpose()?,
            is_event_stream: header("content-type").is_some_and(|it| it.contains("event-stream")),
            session: header("mcp-session-id").map(str::to_owned),
        };
        Ok(Some((head, size)))
    }
}
