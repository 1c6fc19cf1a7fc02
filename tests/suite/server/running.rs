//! Handlers under way: cancellation, slow readers, threads and errors.

use std::sync::Arc;
use std::time::Duration;

use tandem_mcp::middleware::{Middleware, Next};
use tandem_mcp::prelude::*;
use tandem_mcp::{Call, Outcome, RpcError, ServerLimits, async_trait};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn cancellation_drops_a_read_and_never_tears_a_write() {
    for (tool, done) in [("sleep", &["asleep"][..]), ("write", &["first half", "second half"])] {
        let request = call(1, tool, json!({"ms": 5000}));
        let (server, journal) = server();
        let mut lines = Lines::session(&server, HANDSHAKE).await;
        lines.send(&request).await;
        pass(1).await;
        lines.send(cancellation(1)).await;
        pass(10).await;
        lines.expect_silence().await;
        assert_eq!(journal.entries(), done);

        let (server, journal) = self::server();
        let web = Web::to(&server, Http::default());
        drop(tokio::time::timeout(Duration::from_secs(1), web.newest(request)).await);
        pass(10).await;
        assert_eq!(journal.entries(), done);
    }
}

#[tokio::test]
async fn a_cancelled_call_withdraws_its_question_and_frees_its_id() {
    let mut lines = Lines::session(&server().0, HANDSHAKE).await;
    let question = lines.ask(call(7, "act", json!({"act": "roots"}))).await;
    lines.ask(request(7, "tools/list", json!({}))).await.like(error(-32600, "still running"));
    lines.ask(cancellation(7)).await.like(cancellation(question["id"].as_i64().unwrap()));
    lines.send(response(&question, json!({"roots": []}))).await;
    lines.ask(call(7, "echo", json!({"text": "again"}))).await.like(text("again"));
    lines.expect_silence().await;
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_cancelled_before_its_handler_never_starts() {
    struct Slow;

    #[async_trait]
    impl Middleware for Slow {
        async fn handle(&self, call: Call, next: Next<'_>) -> Outcome {
            pass(5).await;
            next.run(call).await
        }
    }

    let (builder, journal) = fixture::builder();
    let mut lines = Lines::to(&builder.middleware(Slow).build().unwrap());
    lines.send(newest(call(1, "write", json!({"ms": 0})))).await;
    pass(1).await;
    lines.send(cancellation(1)).await;
    pass(10).await;
    assert!(journal.entries().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_holds_a_handler_back_and_loses_nothing() {
    const COUNT: i64 = 8000;
    let (server, journal) = server();
    let steps = newest(call(1, "steps", json!({"count": COUNT})));
    let mut lines = Lines::to(&server);
    lines.send(&steps).await;
    let mut stream = Web::to(&server, Http::default()).newest(steps).await;
    pass(100).await;
    assert!(journal.entries().is_empty());
    for done in 1..=COUNT {
        assert_eq!(lines.next().await["params"]["progress"], done);
    }
    lines.next().await.like(json!({"id": 1}));

    stream.next().await.like(json!({"params": {"progress": 1}}));
    drop(stream);
    pass(1).await;
    assert_eq!(journal.entries(), ["stepped"]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_whose_stream_is_not_read_holds_no_lock_for_others() {
    let lock = Arc::new(tokio::sync::Mutex::new(()));
    let locked = Tool::new("locked").handler(move |ctx: AsyncContext| {
        let lock = lock.clone();
        async move {
            let _held = lock.lock().await;
            ctx.progress(1).await;
            pass(1).await;
        }
    });
    let web = Web::to(&Server::builder("test", "1").with(locked).build().unwrap(), Http::default());
    let _unread = web.newest(call(1, "locked", json!({}))).await;
    web.newest(call(2, "locked", json!({}))).await.rest().await.like(json!([{}, {"id": 2}]));
}

#[test]
fn waiting_threads_are_capped_and_starve_neither_handlers_nor_the_application() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.max_blocking_threads(1).enable_all().build().unwrap().block_on(async {
        let limits = ServerLimits::default().blocking_waiters(3);
        let server = fixture::builder().0.server_limits(limits).build().unwrap();
        let mut lines = Lines::session(&server, HANDSHAKE).await;
        let ask = |id| call(id, "act_blocking", json!({"act": "elicit"}));
        let questions = [lines.ask(ask(1)).await, lines.ask(ask(2)).await, lines.ask(ask(3)).await];
        lines.ask(ask(4)).await.like(text("~limit of 3 blocking_waiters"));
        lines.ask(call(5, "act_blocking", json!({"act": "checks"}))).await.like(text("~true"));
        soon(tokio::fs::metadata(".")).await.unwrap();
        for question in questions {
            lines.ask(response(&question, accept("Ada"))).await.like(text("Ada"));
        }
    });
}

#[tokio::test]
async fn the_blocking_context_works_on_any_thread_and_fails_in_async_code() {
    let ping = Tool::new("ping").handler(|ctx: AsyncContext| async move {
        let ctx = SyncContext::from(ctx);
        let here = ctx.ping().unwrap_err();
        let there = tokio::task::spawn_blocking(move || ctx.ping()).await;
        format!("{there:?} {here}")
    });
    let mut lines = Lines::to(&Server::builder("test", "1").with(ping).build().unwrap());
    let reply = lines.ask(newest(call(1, "ping", json!({})))).await;
    reply.like(text("~Ok(Ok(()))")).like(text("~use `AsyncContext`"));
}

#[tokio::test]
async fn only_deliberate_errors_reach_the_caller() {
    let fail = Tool::new("fail").arg("how").blocking(|how: u8| -> HandlerResult {
        Err(match how {
            0 => HandlerError::message("Try a city"),
            1 => RpcError::new(7, "On the wire").into(),
            2 => std::io::Error::other("secret").into(),
            _ => panic!("secret"),
        })
    });
    let mut lines = Lines::to(&Server::builder("test", "1").with(fail).build().unwrap());
    let expected = [
        text("Try a city"),
        error(7, "On the wire"),
        text("~reference"),
        error(-32603, "reference"),
    ];
    for (how, expected) in expected.into_iter().enumerate() {
        let reply = lines.ask(newest(call(1, "fail", json!({"how": how})))).await.like(expected);
        assert!(!reply.to_string().contains("secret"));
    }
}

#[tokio::test(start_paused = true)]
async fn an_http_client_that_never_reads_does_not_keep_a_handler() {
    let server = fixture::builder().0.server_limits(ServerLimits::default().handlers(1));
    let web = Web::to(&server.build().unwrap(), Http::default());
    let _unread = web.newest(call(1, "steps", json!({"count": 100_000}))).await;
    for (seconds, outcome) in [(599, error(-31001, "handlers")), (1, text("free"))] {
        pass(seconds).await;
        web.newest(call(2, "echo", json!({"text": "free"}))).await.json(200).await.like(outcome);
    }
}
