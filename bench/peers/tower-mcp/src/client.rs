//! The testbed's client on tower-mcp.

use anyhow::{Result, bail};
use async_trait::async_trait;
use fixture::client::{Arguments, Client, Load, NAME, Work};
use serde_json::Value;
use tower_mcp::{
    JsonRpcError, ProtocolSupport,
    client::{ClientHandler, HttpClientTransport, McpClient},
    protocol::{Content, ElicitFieldValue, ElicitRequestParams, ElicitResult},
};

pub async fn call(url: String, load: Load) -> Result<()> {
    let builder = McpClient::builder().protocol_support(ProtocolSupport::try_new(["2026-07-28"])?);
    let transport = HttpClientTransport::new(url);
    let client = match load.work {
        Work::Ask => builder.with_elicitation().connect(transport, User).await?,
        Work::List => builder.disable_response_cache().connect_simple(transport).await?,
        _ => builder.connect_simple(transport).await?,
    };
    client.discover("bench", "1.0.0").await?;
    load.run(TowerMcp(client)).await
}

struct TowerMcp(McpClient);

impl Client for TowerMcp {
    async fn text(&self, tool: &'static str, arguments: Arguments) -> Result<String> {
        match self.0.call_tool(tool, arguments.into()).await?.content.pop() {
            Some(Content::Text { text, .. }) => Ok(text),
            _ => bail!("the result has no text"),
        }
    }

    async fn structured(&self, tool: &'static str, arguments: Arguments) -> Result<Option<Value>> {
        Ok(self.0.call_tool(tool, arguments.into()).await?.structured_content)
    }

    async fn count_tools(&self, prefix: &str) -> Result<usize> {
        let tools = self.0.list_all_tools().await?;
        Ok(tools.iter().filter(|tool| tool.name.starts_with(prefix)).count())
    }
}

struct User;

#[async_trait]
impl ClientHandler for User {
    async fn handle_elicit(&self, _: ElicitRequestParams) -> Result<ElicitResult, JsonRpcError> {
        let name = ElicitFieldValue::String(NAME.to_owned());
        Ok(ElicitResult::accept([("name".to_owned(), name)].into()))
    }
}
