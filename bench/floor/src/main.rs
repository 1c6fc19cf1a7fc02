//! The floor: the same replies from hyper and serde_json, with no SDK and no checks.

mod answer;

use std::{
    io::{BufRead, BufReader, Write},
    net::SocketAddr,
};

use anyhow::{Result, bail};
use fixture::Role;
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header::CONTENT_TYPE,
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use crate::answer::{Framing, Message};

fn main() -> Result<()> {
    match Role::from_args()? {
        Role::Stdio { .. } => serve_stdio(),
        Role::Http { address, .. } => serve_http(address),
        Role::Client { .. } | Role::Gateway { .. } => bail!("the floor is only a server"),
    }
}

fn serve_stdio() -> Result<()> {
    let mut input = BufReader::with_capacity(1 << 16, std::io::stdin().lock());
    let mut output = std::io::stdout().lock();
    let (mut line, mut replies) = (String::new(), Vec::new());
    while input.read_line(&mut line)? > 0 {
        serde_json::from_str::<Message>(&line)?.answer(Framing::LINE, &mut replies)?;
        line.clear();
        if input.buffer().is_empty() || replies.len() >= 1 << 15 {
            output.write_all(&replies)?;
            replies.clear();
        }
    }
    Ok(())
}

#[tokio::main]
async fn serve_http(address: SocketAddr) -> Result<()> {
    let listener = TcpListener::bind(address).await?;
    loop {
        let (mut stream, _) = listener.accept().await?;
        fixture::no_delay(&mut stream);
        tokio::spawn(
            http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(post)),
        );
    }
}

async fn post(request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
    let body = request.into_body().collect().await?.to_bytes();
    let message: Message = serde_json::from_str(str::from_utf8(&body)?)?;
    let (framing, content_type) = if message.progress_token().is_some() {
        (Framing::EVENT, "text/event-stream")
    } else {
        (Framing::LINE, "application/json")
    };
    let mut response = Response::builder().header(CONTENT_TYPE, content_type);
    if message.method == "initialize" {
        response = response.header("mcp-session-id", "floor");
    }
    let mut reply = Vec::with_capacity(256);
    message.answer(framing, &mut reply)?;
    let status = if reply.is_empty() { StatusCode::ACCEPTED } else { StatusCode::OK };
    Ok(response.status(status).body(reply.into())?)
}
