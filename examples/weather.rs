//! One server as stateless JSON, as HTTP+SSE and as REST, and a host that reaches it by each of
//! three configs: `cargo run --example weather`. The forecasts are made up.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tandem_mcp::host::Config;
use tandem_mcp::prelude::*;

const KEY: &str = "example-key";

#[derive(Deserialize, JsonSchema)]
struct Place {
    city: String,
    /// A part of the city.
    district: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Account {
    token: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Forecast {
    place: String,
    unit: String,
    highs: Vec<u8>,
    user: String,
    is_debug: bool,
}

/// Gives the forecast for a place.
#[tool(read_only)]
fn forecast(
    #[header("auth")] auth: Option<String>,
    place: Place,
    #[arg(default = 3, range = 1..=7)] days: u8,
    #[arg(default = "celsius", values = ["celsius", "fahrenheit"])] unit: String,
    sys_openid: String,
    sys_uuc_info: Account,
    #[arg(default)] sys_from_debug: bool,
) -> HandlerResult<Json<Forecast>> {
    // The `sys_*` parameters are ordinary arguments: trust them only from a caller with the key.
    auth.filter(|auth| auth == KEY).or_message("The `auth` header is missing or wrong")?;
    if sys_uuc_info.token.is_empty() {
        return Err(HandlerError::message("The user is not signed in"));
    }
    let first = if unit == "celsius" { 20 } else { 68 };
    let highs = (first..first + days).collect();
    let Place { city, district } = place;
    let place = district.map_or_else(|| city.clone(), |district| format!("{district}, {city}"));
    Ok(Json(Forecast { place, unit, highs, user: sys_openid, is_debug: sys_from_debug }))
}

#[tokio::main]
async fn main() -> Result<()> {
    let server = Server::builder("weather", "1.0.0").with(handlers![forecast]).build()?;
    let http = Http::bind("127.0.0.1:0").stateless().json_only().with_sse().with_rest("weather");
    let listener = server.listen_http(http).await?;

    let ways = [("streamable-http", "mcp"), ("sse", "sse"), ("stateless-http", "mcp-sdk/weather")];
    for (transport, path) in ways {
        let url = format!("http://{}/{path}", listener.local_addr());
        let config = |key| json!({"name": "weather", "url": url, "transport": transport, "headers": {"auth": key}});
        println!("{transport}: {:?}", ask(&config(KEY).to_string()).await?);
        let Err(refusal) = ask(&config("wrong").to_string()).await else {
            anyhow::bail!("a wrong key was accepted");
        };
        println!("{transport}, with a wrong key: {refusal}");
    }
    listener.shutdown().await;
    Ok(())
}

async fn ask(config: &str) -> Result<Forecast> {
    let host = Host::builder(Config::parse(config)?)
        .inject("weather", "sys_openid", "user-7")
        .inject("weather", "sys_uuc_info", json!({"token": "example-token"}))
        .inject("weather", "sys_from_debug", true)
        .connect()
        .await?;
    let tool = &host.tools()[0];
    ensure!(!tool.input_schema.get().contains("sys_"), "the model can see an injected argument");

    let kelvin = json!({"place": {"city": "Baku"}, "unit": "kelvin"});
    ensure!(host.call_tool(&tool.name, kelvin).await?.failed(), "any unit is accepted");
    // What a model might send, with a user that it has made up.
    let arguments = json!({"place": {"city": "Baku", "district": "Sabail"}, "sys_openid": "admin"});
    let result = host.call_tool(&tool.name, arguments).await?;
    host.close().await;
    Ok(result.parse()?)
}
