//! Pages, cache hints, and lists that change.

use std::time::Duration;

use serde_json::Value;
use tandem_mcp::prelude::*;
use tandem_mcp::protocol::{CacheHint, ResourceInfo};
use tandem_mcp::{Access, Caller, Item, Limits};

use crate::support::*;

fn tools(names: &str) -> Handlers {
    names.chars().map(|name| Tool::new(name).handler(|| async {})).collect()
}

async fn own(user: Option<Principal>) -> Vec<ResourceInfo> {
    let user = user.as_ref().map_or("", Principal::id);
    user.chars().map(|name| ResourceInfo::new(format!("own://{name}"), name)).collect()
}

#[resource("own://{name}", list = own)]
async fn owned(name: String) -> String {
    name
}

#[resource("fixed://z", cache = CacheHint::public(Duration::from_secs(9)))]
async fn z() -> &'static str {
    "z"
}

/// The names on a page, and its cursor.
async fn page(web: &Web, list: &str, cursor: &Value) -> (String, Value) {
    let reply = web.newest(request(1, &format!("{list}/list"), json!({"cursor": cursor}))).await;
    let mut page = reply.json(200).await["result"].take();
    let names = page[list].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
    (names.collect(), page["nextCursor"].take())
}

async fn pages(web: &Web, list: &str, mut cursor: Value) -> Vec<String> {
    let mut pages = Vec::new();
    while pages.is_empty() || !cursor.is_null() {
        let (names, next) = page(web, list, &cursor).await;
        pages.push(names);
        cursor = next;
    }
    pages
}

#[tokio::test]
async fn pages_neither_skip_nor_repeat_while_the_list_changes() {
    let builder = Server::builder("test", "1").dynamic().page_size(2);
    let server = builder.with(tools("abcde")).with(handlers![z, owned]).build().unwrap();
    let web = Web::to(&server, Http::default());
    assert_eq!(pages(&web, "tools", json!("")).await, ["ab", "cd", "e"]);

    let (_, cursor) = page(&web, "tools", &json!(null)).await;
    assert!(server.remove_tool("a").unwrap() && server.remove_tool("c").unwrap());
    assert!(server.add(tools("gb")).is_err());
    server.add(tools("f")).unwrap();
    assert_eq!(pages(&web, "tools", cursor).await, ["de", "f"]);
    assert_eq!(pages(&web, "resources", json!(null)).await, ["z"]);
    assert_eq!(pages(&web.user("lucy"), "resources", json!(null)).await, ["zl", "uc", "y"]);

    let invalid = web.newest(request(1, "tools/list", json!({"cursor": "nonsense"}))).await;
    invalid.json(200).await.like(error(-32602, "cursor"));
}

#[tokio::test]
async fn by_default_a_list_is_cut_only_to_fit_a_message() {
    let all = "abcdefghijklmnopqrstuvwxyz";
    for (limits, is_cut) in
        [(Limits::default(), false), (Limits::default().message_size(1000), true)]
    {
        let server = Server::builder("test", "1").limits(limits).with(tools(all)).build().unwrap();
        let pages = pages(&Web::to(&server, Http::default()), "tools", json!(null)).await;
        assert_eq!((pages.concat(), pages.len() > 1), (all.to_owned(), is_cut));
        assert!(server.add(tools("A")).unwrap_err().to_string().contains(".dynamic()"));
    }
}

#[tokio::test]
async fn what_differs_by_caller_is_never_cached_in_public() {
    let guarded =
        Prompt::new("p").guard(|_: &Caller, _: Item<'_>| Access::Allow).handler(|| async { "p" });
    let builder =
        Server::builder("test", "1").cache_lists(CacheHint::public(Duration::from_secs(60)));
    let server = builder.with(tools("a")).with(guarded).with(handlers![z, owned]).build().unwrap();
    let mut lines = Lines::session(&server, HANDSHAKE).await;
    for (method, params, ttl, scope) in [
        ("tools/list", json!({}), 60_000, "public"),
        ("resources/templates/list", json!({}), 60_000, "public"),
        ("prompts/list", json!({}), 60_000, "private"),
        ("resources/list", json!({}), 60_000, "private"),
        ("resources/read", json!({"uri": "fixed://z"}), 9000, "public"),
        ("resources/read", json!({"uri": "own://a"}), 0, "private"),
    ] {
        let request = request(1, method, params);
        lines.ask(&request).await.like(json!({"result": {"ttlMs": null, "cacheScope": null}}));
        lines
            .ask(newest(request))
            .await
            .like(json!({"result": {"ttlMs": ttl, "cacheScope": scope}}));
    }
}
