//! The connections of Tandem's listener: how many there are, and how long a write may take.

use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Body;
use http_body_util::BodyExt;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tandem_mcp::prelude::*;
use tandem_mcp::{HttpListener, Limits};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::support::*;

/// More than the buffers of a socket take.
const LARGE: usize = 12 << 20;

#[tool(read_only)]
async fn large(ctx: AsyncContext, bytes: usize, #[arg(default)] streams: bool) -> String {
    if streams {
        ctx.progress(1).await;
    }
    "x".repeat(bytes)
}

async fn listen(limits: Limits, http: Http) -> (Server, HttpListener) {
    let server = fixture::builder().0.with(handlers![large]).limits(limits).build().unwrap();
    let listener = server.listen_http(http).await.unwrap();
    (server, listener)
}

fn impatient() -> Limits {
    Limits::default().write_timeout(Duration::from_millis(200))
}

fn any_port() -> Http {
    Http::bind("127.0.0.1:0")
}

async fn connect(address: SocketAddr) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(64 << 10).unwrap();
    socket.connect(address).await.unwrap()
}

fn post(message: &Value) -> String {
    let body = message.to_string();
    format!(
        "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n\
         Accept: application/json, text/event-stream\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

async fn until(condition: impl Fn() -> bool) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// Reads until the server closes the connection, and returns how much came.
async fn read_to_close(socket: &mut TcpStream) -> usize {
    let mut received = Vec::new();
    _ = soon(socket.read_to_end(&mut received)).await;
    received.len()
}

#[tokio::test]
async fn a_reply_or_a_stream_that_is_not_read_loses_its_connection() {
    let (server, listener) = listen(impatient(), any_port().stateless()).await;
    for streams in [false, true] {
        let mut socket = connect(listener.local_addr()).await;
        let request = post(&call(1, "large", json!({"bytes": LARGE, "streams": streams})));
        socket.write_all(request.as_bytes()).await.unwrap();
        soon(socket.read_u8()).await.unwrap();
        until(|| server.budget().used() == 0).await;
        assert!(read_to_close(&mut socket).await < LARGE);
    }
}

#[tokio::test]
async fn a_stalled_http2_stream_is_reset_and_its_connection_goes_on() {
    let (server, listener) = listen(impatient(), any_port().stateless()).await;
    let socket = TokioIo::new(connect(listener.local_addr()).await);
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.initial_stream_window_size(50_000);
    let (mut sender, connection) = builder.handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let mut send = async |message: Value| {
        let request = http::Request::post(listener.url())
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream");
        let request = request.body(Body::from(message.to_string())).unwrap();
        soon(sender.send_request(request)).await.unwrap().into_body()
    };

    for streams in [false, true] {
        let stalled = send(call(1, "large", json!({"bytes": 1 << 20, "streams": streams}))).await;
        // Less than one piece of the reply is left beside the connection's own charge.
        until(|| server.budget().used() < 64 << 10).await;
        assert!(soon(stalled.collect()).await.is_err());
        let sum = send(call(2, "add", json!({"a": 1, "b": 2}))).await.collect().await.unwrap();
        serde_json::from_slice::<Value>(&sum.to_bytes()).unwrap().like(text("3"));
    }
}

#[tokio::test]
async fn idle_and_stalled_connections_make_room_for_a_new_client() {
    let unfinished_upload = post(&call(1, "echo", json!({"text": "abc"}))).replace("abc", "");
    for sent in ["", "POST /mcp HT", &unfinished_upload] {
        let http = any_port().stateless().max_connections(4);
        let (_server, listener) = listen(Limits::default(), http).await;
        let mut sockets = Vec::new();
        for _ in 0..4 {
            let mut socket = connect(listener.local_addr()).await;
            socket.write_all(sent.as_bytes()).await.unwrap();
            sockets.push(socket);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let web = Web::socket(&listener.url(), false);
        web.post(call(1, "add", json!({"a": 1, "b": 2}))).await.json(200).await.like(text("3"));
        assert_eq!(read_to_close(&mut sockets[0]).await, 0);
    }
}

#[tokio::test]
async fn a_running_call_keeps_its_connection_while_idle_ones_are_closed() {
    let (_server, listener) = listen(Limits::default(), any_port().max_connections(2)).await;
    let web = Web::socket(&listener.url(), false).session(HANDSHAKE).await;
    let mut held = web.post(call(1, "act", json!({"act": "elicit"}))).await;
    let question = held.next().await;
    let mut idle = connect(listener.local_addr()).await;
    tokio::time::sleep(Duration::from_millis(400)).await;

    assert_eq!(web.post(response(&question, accept("Ada"))).await.status, 202);
    held.next().await.like(text("Ada"));
    assert_eq!(read_to_close(&mut idle).await, 0);
}

#[tokio::test]
async fn a_flood_of_initialize_on_one_connection_leaves_the_sessions_of_another() {
    let (_server, listener) = listen(Limits::default(), any_port().max_sessions(10)).await;
    let ping = async |web: &Web| web.post(request(0, "ping", json!({}))).await.status;
    let other = Web::socket(&listener.url(), true).session(HANDSHAKE).await;
    let flooder = Web::socket(&listener.url(), true);
    for _ in 0..30 {
        assert_eq!(ping(&flooder.session(HANDSHAKE).await).await, 200);
    }
    assert_eq!(ping(&other).await, 200);
}

#[tokio::test]
async fn a_refusal_keeps_the_connection_for_a_late_body_or_says_that_it_ends() {
    let (_server, listener) = listen(Limits::default(), any_port()).await;
    // The router refuses the first path, and the transport the body's type at the second.
    for (path, status) in [("/nowhere", "HTTP/1.1 404"), ("/mcp", "HTTP/1.1 415")] {
        let mut socket = connect(listener.local_addr()).await;
        let head = format!("POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n");
        socket.write_all(head.as_bytes()).await.unwrap();
        tokio::time::sleep(Duration::from_millis(20)).await;
        socket.write_all(b"{}").await.unwrap();
        // The body of this second request never comes.
        socket.write_all(head.as_bytes()).await.unwrap();

        let mut received = String::new();
        soon(socket.read_to_string(&mut received)).await.unwrap();
        let responses: Vec<_> = received.split(status).skip(1).collect();
        let closes: Vec<_> = responses.iter().map(|it| it.contains("connection: close")).collect();
        assert_eq!(closes, [false, true], "{received}");
    }
}

/// Sends a POST whose type is refused, with `rest` after its first headers, and then a second request.
/// Returns all that the server sends.
async fn refuse_then_ask_again(rest: &str) -> String {
    let (_server, listener) = listen(Limits::default(), any_port()).await;
    let mut socket = connect(listener.local_addr()).await;
    let second = "GET /nowhere HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
    let requests = format!("POST /mcp HTTP/1.1\r\nHost: localhost\r\n{rest}{second}");
    socket.write_all(requests.as_bytes()).await.unwrap();
    let mut received = String::new();
    soon(socket.read_to_string(&mut received)).await.unwrap();
    received
}

#[tokio::test]
async fn a_refusal_keeps_the_connection_after_a_small_chunked_body() {
    let chunked = "Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n";
    let received = refuse_then_ask_again(chunked).await;
    assert!(
        received.starts_with("HTTP/1.1 415") && received.contains("HTTP/1.1 404"),
        "{received}"
    );
}

#[tokio::test]
async fn a_refusal_does_not_invite_a_body_that_the_client_withholds() {
    let received = refuse_then_ask_again("Expect: 100-continue\r\nContent-Length: 2\r\n\r\n").await;
    assert!(received.starts_with("HTTP/1.1 415"), "{received}");
    assert!(received.contains("connection: close"), "{received}");
}
