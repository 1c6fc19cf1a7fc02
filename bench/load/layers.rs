//! What a host, the gateway, authorization and tasks each add to a call.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use futures_util::future::try_join_all;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use tandem_mcp::host::{Config, ServerConfig};
use tandem_mcp::prelude::*;
use tandem_mcp::serde_json::Value;
use tandem_mcp::tasks::FollowTasks;
use tandem_mcp::{Endpoint, Error};
use tokio::net::TcpListener;
use tokio::process::Command;

use crate::peer::{HttpServer, parrot, server_command};
use crate::server::{AUDIENCE, ISSUER_VARIABLE};
use crate::vitals::{Vitals, cpu_micros_of};

const IN_FLIGHT: usize = 16;
const DURATION: Duration = Duration::from_millis(500);

pub(crate) async fn run() -> Result<()> {
    println!("CPU per call in µs, with {IN_FLIGHT} calls in flight to a 2026-07-28 HTTP server.\n");
    println!("| Path | Server | Client | Gateway |\n|---|--:|--:|--:|");
    let server = HttpServer::start().await?;
    let (url, direct) = (format!("http://{}/mcp", server.address), server.client().await?);
    row("A `Client`", &direct, None, |text| direct.call_tool("echo", text)).await?;

    let config = || {
        Config::default().with(
            "load",
            ServerConfig::target({
                let url = url.clone();
                move || url.clone()
            }),
        )
    };
    let host = Host::builder(config()).connect().await?;
    row("A `Host`", &direct, None, |text| host.call_tool("echo", text)).await?;
    let lock = tempfile::NamedTempFile::new()?.into_temp_path();
    host.lock()?.write(&lock)?;
    let pinned = Host::builder(config()).pinned(&lock).connect().await?;
    row("A pinned `Host`", &direct, None, |text| pinned.call_tool("echo", text)).await?;

    let tandem = std::env::current_exe()?.with_file_name("../tandem");
    let mut gateway = Command::new(tandem);
    gateway.args(["serve", "--url", &url]).kill_on_drop(true);
    let gateway = gateway.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped());
    let mut gateway = gateway.spawn().context("build `tandem` in release first")?;
    let (output, input) = gateway.stdin.take().zip(gateway.stdout.take()).context("no pipes")?;
    let through = parrot().connect(tandem_mcp::Target::streams(input, output)).await?;
    row("`tandem serve`, on stdio", &direct, gateway.id(), |text| through.call_tool("echo", text))
        .await?;

    let following = parrot().extension(FollowTasks).connect(url.clone()).await?;
    row("A task, followed to its end", &direct, None, |text| {
        following.call_tool("echo_task", text)
    })
    .await?;

    let (issuer, token) = issue_token().await?;
    let mut command = server_command("http")?;
    command.env(ISSUER_VARIABLE, issuer);
    let protected = HttpServer::run(command).await?;
    let endpoint = Endpoint::new(format!("http://{}/mcp", protected.address));
    let known =
        parrot().connect(endpoint.header("authorization", format!("Bearer {token}"))).await?;
    row("One JWT for all calls", &known, None, |text| known.call_tool("echo", text)).await
}

/// `watcher` is a client of the server that answers `call`.
async fn row<C: IntoFuture<Output = Result<CallToolResult, Error>>>(
    title: &str,
    watcher: &Client,
    gateway: Option<u32>,
    call: impl Fn(Value) -> C,
) -> Result<()> {
    let repeat = async |duration| {
        let (start, mut calls) = (Instant::now(), 0_u32);
        while start.elapsed() < duration {
            ensure!(call(json!({ "text": calls.to_string() })).await?.parse::<u32>()? == calls);
            calls += 1;
        }
        Ok(calls)
    };
    let spent = async || {
        let server = Vitals::of_server(watcher).await?.cpu_micros;
        let gateway = gateway.map(cpu_micros_of).transpose()?.unwrap_or_default();
        anyhow::Ok([server, Vitals::of_this_process()?.cpu_micros, gateway])
    };
    try_join_all((0..IN_FLIGHT).map(|_| repeat(DURATION / 5))).await?;
    let before = spent().await?;
    let calls: u32 = try_join_all((0..IN_FLIGHT).map(|_| repeat(DURATION))).await?.iter().sum();
    let each = spent().await?.into_iter().zip(before).map(|(after, before)| match after - before {
        0.0 => String::new(),
        spent => format!("{:.0}", spent / f64::from(calls)),
    });
    println!("| {title} | {} |", each.collect::<Vec<_>>().join(" | "));
    Ok(())
}

/// Publishes a new key on loopback, and returns that URL with a token that the key has signed.
async fn issue_token() -> Result<(String, String)> {
    let random = SystemRandom::new();
    let stored = EcdsaKeyPair::generate_pkcs8(&ES256, &random).ok().context("no key")?;
    let key = EcdsaKeyPair::from_pkcs8(&ES256, stored.as_ref(), &random).ok().context("no key")?;
    let (x, y) = key.public_key().as_ref()[1..].split_at(32);
    let public = json!({ "kty": "EC", "crv": "P-256", "kid": "1", "x": BASE64.encode(x), "y": BASE64.encode(y) });
    let keys = json!({ "keys": [public] }).to_string();

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let issuer = format!("http://{}", listener.local_addr()?);
    tokio::spawn(
        axum::serve(listener, axum::Router::new().fallback(async move || keys)).into_future(),
    );

    let expiry = SystemTime::UNIX_EPOCH.elapsed()?.as_secs() + 600;
    let claims = json!({ "iss": issuer, "aud": AUDIENCE, "sub": "load", "exp": expiry });
    let parts = [json!({ "alg": "ES256", "kid": "1" }), claims];
    let signed = parts.map(|part| BASE64.encode(part.to_string())).join(".");
    let signature = key.sign(&random, signed.as_bytes()).ok().context("no signature")?;
    Ok((issuer, format!("{signed}.{}", BASE64.encode(signature))))
}
