//! Scopes on handlers, and stepping up to them.

use std::sync::atomic::{AtomicU32, Ordering};

use http::StatusCode;
use serde_json::json;
use tandem_mcp::auth::OAuth;
use tandem_mcp::{Client, Endpoint, HttpTransport, Revision};

use crate::issuer::{Issuer, browse, serve};
use crate::notes::{Notes, assert_says, connect, server};

fn scopes_asked(issuer: &Issuer) -> Vec<String> {
    issuer.requests("/authorize").iter().map(|login| login["scope"].clone()).collect()
}

#[tokio::test]
async fn a_client_steps_up_with_the_union_on_every_revision_and_transport() {
    let streamable = Revision::ALL.iter().map(|&it| (it, "/mcp", HttpTransport::Streamable));
    for (revision, path, transport) in
        streamable.chain([(Revision::V2024_11_05, "/sse", HttpTransport::Sse)])
    {
        let (issuer, notes) = Notes::with_issuer().await;
        let url = format!("{}{path}", notes.origin);
        let endpoint = Endpoint::new(&url).transport(transport);
        let endpoint = endpoint.authorizer(OAuth::new(url).open_with(browse));
        let client =
            Client::builder("test", "1").revisions([revision]).connect(endpoint).await.unwrap();
        assert_eq!(client.list_tools().await.unwrap().len(), 4);
        assert_eq!(client.call_tool("write", ()).await.unwrap().text().unwrap(), "written");
        client.read_resource("notes://diary").await.unwrap();
        client.get_prompt("muse", ()).await.unwrap();
        let wanted = ["read", "read write", "read write diary", "read write diary muse"];
        assert_eq!(scopes_asked(&issuer), wanted, "{revision} at {path}");
    }
}

#[tokio::test]
async fn one_challenge_names_all_scopes_and_broader_ones_count() {
    let (issuer, notes) = Notes::with_issuer().await;
    let token = |scope: &str| issuer.token(&notes.origin, json!({"scope": scope}));
    for (scope, tool, wanted) in
        [("read", "purge", "read purge write"), ("other", "whoami", "read")]
    {
        let reply = notes.call(&token(scope), tool).await;
        let start =
            format!(r#"Bearer error="insufficient_scope", scope="{wanted}", resource_metadata="#);
        assert_eq!(reply.status(), 403);
        assert!(
            reply.header("www-authenticate").starts_with(&start),
            "{}",
            reply.header("www-authenticate")
        );
    }
    assert_eq!(notes.call(&token("admin"), "write").await.json()["result"]["text"], "written");
}

#[tokio::test]
async fn without_a_principal_a_scoped_tool_is_refused() {
    let error = connect(server()).await.unwrap().call_tool("write", ()).await.unwrap_err();
    assert_eq!(error.rpc().unwrap().required_scopes().unwrap(), ["write"]);
}

#[tokio::test]
async fn a_scope_that_was_not_granted_is_not_asked_for_again() {
    let (issuer, notes) = Notes::with_issuer().await;
    let client = connect(notes.oauth()).await.unwrap();
    issuer.answer("/token", 200, json!({"access_token": issuer.token(&notes.origin, json!({}))}));
    for _ in 0..3 {
        assert_says(client.call_tool("write", ()).await, &["403"]);
    }
    assert_eq!(scopes_asked(&issuer), ["read", "read write"]);
}

#[tokio::test]
async fn a_server_that_always_wants_more_is_given_up_on() {
    static SCOPES: AtomicU32 = AtomicU32::new(0);
    let issuer = Issuer::start().await;
    let insatiable = async || {
        let scope = SCOPES.fetch_add(1, Ordering::Relaxed);
        let challenge = format!("Bearer error=insufficient_scope, scope=s{scope}");
        (StatusCode::FORBIDDEN, [("www-authenticate", challenge)])
    };
    let url = serve(|_| axum::Router::new().fallback(insatiable)).await;
    assert_says(connect(OAuth::new(url).issuer(&issuer.url).open_with(browse)).await, &["403"]);
    assert_eq!(issuer.requests("/authorize").len(), 3);
}

#[tokio::test]
async fn offline_access_that_the_program_wants_is_asked_for_though_it_is_not_listed() {
    let (issuer, notes) = Notes::with_issuer().await;
    connect(notes.oauth().scopes(["offline_access"])).await.unwrap();
    assert_eq!(scopes_asked(&issuer), ["read offline_access"]);
}
