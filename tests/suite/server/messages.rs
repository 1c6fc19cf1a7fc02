//! Messages as other programs really write them, and finding the era.

use serde_json::Value;
use tandem_mcp::prelude::*;
use tandem_mcp::protocol::meta_key;

use crate::support::*;

/// Plays each part of a transcript on a connection of its own.
#[tokio::test(start_paused = true)]
async fn transcripts_hold() {
    let meta = newest(json!({}))["params"]["_meta"].to_string();
    let transcript = include_str!("messages.txt").replace("$META", &meta);
    for part in transcript.split("\n\n").skip(1) {
        let mut lines = Lines::to(&server().0);
        for line in part.lines() {
            println!("{line}");
            match line.split_once(' ').unwrap() {
                ("#", _) => {}
                ("!", revision) => lines = Lines::session(&server().0, revision).await,
                (">", message) => lines.send(message).await,
                ("<", pattern) => {
                    _ = lines.next().await.like(serde_json::from_str(pattern).unwrap())
                }
                ("=", exact) => assert_eq!(lines.line().await.unwrap(), exact),
                _ => panic!("no such kind of line"),
            }
        }
        lines.expect_silence().await;
    }
}

#[tokio::test]
async fn odd_bytes_never_cost_the_next_message() {
    let mut lines = Lines::session(&server().0, HANDSHAKE).await;
    let ping = request(1, "ping", json!({}));
    lines.write(format!("\u{feff}{ping}\r\n\r\n \t\n").as_bytes()).await;
    lines.next().await.like(json!({"id": 1, "result": {}}));
    lines.write(b"\xff\xfe\n").await;
    lines.next().await.like(error(-32700, "Parse error"));
    lines.write(ping.to_string().as_bytes()).await;
    lines.end_input().await;
    lines.next().await.like(json!({"id": 1, "result": {}}));
    assert_eq!(lines.line().await, None);
}

#[tokio::test]
async fn no_text_splits_a_line() {
    let mut lines = Lines::session(&server().0, HANDSHAKE).await;
    for odd in ["a\u{2028}b\u{2029}c\u{85}d\r\n".to_owned(), "é\u{2028}\"\\\0".repeat(50)] {
        lines.send(call(1, "echo", json!({"text": odd}))).await;
        let line = lines.line().await.unwrap();
        assert!(!line.contains(['\u{2028}', '\u{2029}', '\u{85}', '\r']), "{line:?}");
        serde_json::from_str::<Value>(&line).unwrap().like(text(&odd));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_overtakes_initialize() {
    let (server, list) = (server().0, request(2, "tools/list", json!({})));
    let discover = newest(request(1, "server/discover", json!({})));
    for _ in 0..100 {
        let mut lines = Lines::to(&server);
        lines.send(format!("{discover}\n{}\n{list}", initialize(HANDSHAKE))).await;
        for _ in 0..3 {
            lines.next().await.like(json!({"error": null}));
        }
    }
}

#[tokio::test]
async fn what_is_unknown_is_passed_on() {
    let foreign = r#"{"content": [{"type": "hologram", "depth": 0.25},
        {"type": "text", "text": "a", "annotations": {"audience": ["robot"], "priority": 0.6}, "x": 1.5}],
        "structuredContent": null, "novel": [1.5], "_meta": {"k": 2.5}}"#;
    let relay = Tool::new("relay")
        .handler(move || async move { serde_json::from_str::<CallToolResult>(foreign) });
    let mut lines = Lines::to(&Server::builder("proxy", "1").with(relay).build().unwrap());
    let mut expected: Value = serde_json::from_str(foreign).unwrap();
    expected["_meta"][meta_key::SERVER_INFO] = json!({"name": "proxy"});
    lines.ask(newest(call(1, "relay", json!({})))).await.like(json!({"result": expected}));
    assert_eq!(serde_json::from_str::<CallToolResult>("{}").unwrap().content, []);
}

#[tokio::test]
async fn a_server_speaks_only_the_revisions_that_it_is_given() {
    let only = |revision| fixture::builder().0.revisions([revision]).build().unwrap();
    let supports = |revision| json!({"error": {"code": -32022, "data": {"supported": [revision]}}});
    let add = call(1, "add", json!({"a": 1, "b": 2}));

    let mut lines = Lines::to(&only(Revision::V2025_06_18));
    lines.ask(newest(add.clone())).await.like(supports("2025-06-18"));
    lines
        .ask(initialize(HANDSHAKE))
        .await
        .like(json!({"result": {"protocolVersion": "2025-06-18"}}));

    let server = only(Revision::V2026_07_28);
    Lines::to(&server).ask(initialize(HANDSHAKE)).await.like(supports(NEWEST));
    let stateless = Web::to(&server, Http::default().stateless());
    stateless.post(&add).await.json(400).await.like(supports(NEWEST));
    stateless.newest(add).await.json(200).await.like(text("3"));
}

#[tokio::test]
async fn an_older_client_gets_what_it_can_read() {
    let media = Tool::new("media").title("Media").icon("data:,").handler(|| async {
        let link = tandem_mcp::protocol::ResourceInfo::new("notes://a", "a");
        vec![Content::audio([1], "audio/wav"), Content::link(link)]
    });
    let server = Server::builder("test", "1").with(media).build().unwrap();
    for (revision, listed, kinds) in [
        ("2024-11-05", json!({"title": null, "icons": null}), ["resource", "text"]),
        ("2025-03-26", json!({"title": null, "icons": null}), ["audio", "text"]),
        ("2025-06-18", json!({"title": "Media", "icons": null}), ["audio", "resource_link"]),
        ("2025-11-25", json!({"title": "Media", "icons": [{}]}), ["audio", "resource_link"]),
    ] {
        let mut lines = Lines::session(&server, revision).await;
        lines
            .ask(request(1, "tools/list", json!({})))
            .await
            .like(json!({"result": {"tools": [listed]}}));
        let content = kinds.map(|kind| json!({"type": kind}));
        lines.ask(call(2, "media", json!({}))).await.like(json!({"result": {"content": content}}));
    }
}
