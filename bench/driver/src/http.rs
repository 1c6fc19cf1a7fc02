//! Load over HTTP/1.1. It writes straight to the socket, since a full client would cost more per
//! call than the servers that it has to keep busy.

use std::{cell::RefCell, io::Write, net::SocketAddr, time::Instant};

use anyhow::{Context, Result, ensure};
use httparse::Status;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    calls::{Calls, excerpt},
    workload::{INITIALIZE, INITIALIZED, Revision, Work, check_initialize_reply},
};

pub struct Connection {
    stream: TcpStream,
    /// The request line and the headers that every request has.
    head: String,
    /// The protocol's headers, for the requests to come.
    pub headers: String,
    request: Vec<u8>,
    received: Vec<u8>,
    body: Vec<u8>,
}

struct Head {
    size: usize,
    status: u16,
    /// None for a chunked body.
    content_length: Option<usize>,
    is_event_stream: bool,
    session: Option<String>,
}

/// The protocol's headers for requests outside a session.
pub fn headers(work: Work, revision: Revision) -> String {
    let mut headers = format!("mcp-protocol-version: {}\r\n", revision.name());
    if revision == Revision::PerRequest {
        headers += &format!("mcp-method: {}\r\n", work.method());
        headers.extend(work.tool().map(|tool| format!("mcp-name: {tool}\r\n")));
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
        Ok(Self { stream, head, headers, request: vec![], received: vec![], body: vec![] })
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

        self.received.clear();
        self.body.clear();
        let head = loop {
            self.receive().await?;
            if let Some(head) = Head::parse(&self.received)? {
                break head;
            }
        };
        match head.content_length {
            Some(length) => self.read_body(head.size, length, 0).await?,
            None => self.read_chunks(head.size).await?,
        }
        ensure!(head.status < 300, "HTTP {}: {}", head.status, excerpt(&self.body));
        Ok(head)
    }

    async fn read_chunks(&mut self, mut at: usize) -> Result<()> {
        const CRLF: usize = 2;
        loop {
            match httparse::parse_chunk_size(&self.received[at..]).ok().context("a bad chunk")? {
                Status::Partial => self.receive().await?,
                Status::Complete((prefix, length)) => {
                    let length = length.try_into()?;
                    self.read_body(at + prefix, length, CRLF).await?;
                    if length == 0 {
                        return Ok(());
                    }
                    at += prefix + length + CRLF;
                }
            }
        }
    }

    async fn read_body(&mut self, start: usize, length: usize, padding: usize) -> Result<()> {
        while self.received.len() < start + length + padding {
            self.receive().await?;
        }
        self.body.extend_from_slice(&self.received[start..start + length]);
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
    fn parse(bytes: &[u8]) -> Result<Option<Self>> {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut response = httparse::Response::new(&mut headers);
        let Status::Complete(size) = response.parse(bytes)? else { return Ok(None) };
        let header = |name: &str| {
            let header = response.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name))?;
            str::from_utf8(header.value).ok()
        };
        Ok(Some(Self {
            size,
            status: response.code.context("a response without a status")?,
            content_length: header("content-length").map(str::parse).transpose()?,
            is_event_stream: header("content-type").is_some_and(|it| it.contains("event-stream")),
            session: header("mcp-session-id").map(str::to_owned),
        }))
    }
}
