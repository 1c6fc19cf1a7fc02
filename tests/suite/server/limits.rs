//! The bounds on messages and on the requests of one connection.

use std::time::Duration;

use serde_json::Value;
use tandem_mcp::prelude::*;
use tandem_mcp::{Limits, ServerLimits};

use crate::support::*;

fn limited(limits: Limits) -> Server {
    let large = Tool::new("large").handler(|| async { "x".repeat(2000) });
    fixture::builder().0.with(large).limits(limits).build().unwrap()
}

#[test]
fn the_defaults_are_those_of_the_guide() {
    let (limits, server) = (Limits::default(), ServerLimits::default());
    assert_eq!([limits.message_size, limits.request_queue_size], [16 << 20, 64 << 20]);
    assert_eq!([limits.json_depth, limits.handlers_per_connection], [128, 1024]);
    assert_eq!([server.handlers, server.blocking_waiters], [16_384, 4096]);
    assert_eq!([server.subscriptions, server.listen_streams], [1024, 100_000]);
}

#[tokio::test]
async fn size_and_depth_are_bounded_on_every_transport() {
    let server = limited(Limits::default().message_size(1000).json_depth(8));
    let deep = (0..8).fold(json!(1), |inner, _| json!([inner]));
    let mut lines = Lines::session(&server, HANDSHAKE).await;
    let web = Web::to(&server, Http::default().stateless());
    let rest = Web::direct(server.rest_service(Http::default())).at("/tool-call");
    let sse = Web::direct(server.sse_service(Http::default())).at("/sse");
    let mut stream = sse.get().await;
    let sse = sse.at(stream.event().await.unwrap().rsplit(' ').next().unwrap());

    for (argument, status, setting) in
        [(json!("x".repeat(300_000)), 413, "message_size of 1000"), (deep, 400, "json_depth of 8")]
    {
        let (request, refusal) =
            (call(1, "echo", json!({"text": argument})), error(-32600, setting));
        lines.ask(&request).await.like(json!({"id": 1})).like(refusal.clone());
        web.post(&request).await.json(status).await.like(refusal.clone());
        sse.post(&request).await.json(status).await.like(refusal);
        let by_rest =
            rest.post(&request["params"]).await.json(if status == 413 { 413 } else { 200 });
        by_rest.await.like(json!({"message": format!("~{setting}")}));
    }
    let id_last = format!(
        r#"{{"jsonrpc":"2.0","method":"ping","params":{{"a":"{}"}},"id":9}}"#,
        "x".repeat(300_000)
    );
    lines.ask(id_last).await.like(json!({"id": 9, "error": {}}));
    lines.ask(call(1, "large", json!({}))).await.like(error(-32603, "message_size of 1000"));
    lines
        .ask(call(1, "echo", json!({"text": "[[[[[[[[[\\\"[["})))
        .await
        .like(json!({"error": null}));

    let endless = tandem_mcp::stream::repeat(Ok::<_, String>("x".repeat(100)));
    let frames =
        endless.map(|chunk| chunk.map(|it| hyper::body::Frame::data(bytes::Bytes::from(it))));
    let endless = axum::body::Body::new(http_body_util::StreamBody::new(frames));
    assert_eq!(web.send("POST", endless).await.status, 413);
}

#[tokio::test(start_paused = true)]
async fn requests_wait_their_turn_but_answers_and_cancellations_do_not() {
    let server = limited(Limits::default().handlers_per_connection(1).request_queue_size(1500));
    let mut lines = Lines::session(&server, HANDSHAKE).await;
    let echo = |id: i64| call(id, "echo", json!({"text": id.to_string()}));
    let question = lines.ask(call(1, "act", json!({"act": "elicit"}))).await;
    lines.send(format!("{}\n{}", echo(2), echo(3))).await;
    lines.ask(echo(4)).await.like(json!({"id": 4})).like(error(-31001, "request_queue_size"));
    lines.send(cancellation(2)).await;
    lines.expect_silence().await;
    lines.ask(response(&question, accept("Ada"))).await.like(text("Ada"));
    lines.next().await.like(text("3"));

    lines.ask(call(5, "act", json!({"act": "hold"}))).await;
    lines.send(echo(6)).await;
    lines.ask(cancellation(5)).await.like(text("6"));
}

#[tokio::test(start_paused = true)]
async fn intake_pauses_while_the_peer_does_not_read() {
    let mut lines =
        Lines::session(&limited(Limits::default().message_size(100_000)), HANDSHAKE).await;
    let mut sent = 0;
    loop {
        let request = call(sent, "echo", json!({"text": "x".repeat(20_000)}));
        if tokio::time::timeout(Duration::from_secs(1), lines.send(request)).await.is_err() {
            break;
        }
        sent += 1;
        assert!(sent < 100, "two megabytes were taken in");
    }
    for id in 0..sent {
        assert_eq!(lines.next().await["id"], Value::from(id));
    }
}

#[tokio::test]
async fn batches_and_what_a_session_keeps_are_bounded() {
    let mut lines = Lines::to(&server().0);
    let mut wordy = initialize("2025-03-26");
    wordy["params"]["clientInfo"]["title"] = json!("x".repeat(64 << 10));
    lines.ask(wordy).await.like(error(-32602, "clientInfo"));
    lines.ask(initialize("2025-03-26")).await.like(json!({"error": null}));
    let pings = |count| (0..count).map(|id| request(id, "ping", json!({}))).collect::<Value>();
    assert_eq!(lines.ask(pings(1024)).await.as_array().unwrap().len(), 1024);
    lines.ask(pings(1025)).await.like(error(-32600, "1024"));
}

#[tokio::test]
async fn what_the_server_reads_as_a_tree_is_bounded() {
    let mut lines = Lines::to(&server().0);
    let with_capabilities = |bytes| {
        let mut call = call(1, "echo", json!({"text": "x".repeat(100_000)}));
        call["params"]["_meta"][CAPABILITIES_KEY] = json!({"other": "x".repeat(bytes)});
        newest(call)
    };
    lines.ask(with_capabilities(63 << 10)).await.like(text("~xxx"));
    lines.ask(with_capabilities(64 << 10)).await.like(error(-32602, "clientCapabilities"));

    let padding = json!({"protocolVersion": HANDSHAKE, "other": "x".repeat(1 << 20)});
    let padded = |method| request(2, method, padding.clone());
    for request in [
        padded("initialize"),
        newest(padded("completion/complete")),
        newest(padded("subscriptions/listen")),
    ] {
        lines.ask(request).await.like(error(-32602, "takes at most 1048576 bytes"));
    }
}

#[tokio::test]
async fn a_batch_may_follow_initialize_at_once_and_its_reply_keeps_to_the_message_size() {
    let large = tandem_mcp::Tool::new("large").handler(|| async { "x".repeat(4000) });
    let server = tandem_mcp::Server::builder("test", "1").with(large);
    let server = server.limits(tandem_mcp::Limits::default().message_size(10_000));
    let mut lines = Lines::to(&server.build().unwrap());
    let calls: Value = (0..4).map(|id| call(id, "large", json!({}))).collect();
    let opened = lines.ask(format!("{}\n{calls}", initialize("2025-03-26"))).await;
    opened.like(json!({"id": "first"}));

    let replies = lines.next().await;
    assert!(replies.to_string().len() <= 10_000);
    let (fits, too_large) = (text("~xxx"), error(-32603, "message_size"));
    replies.like(json!([fits, fits, too_large, too_large]));
}
