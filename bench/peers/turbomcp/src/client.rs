//! The testbed's client on turbomcp.

use anyhow::{Result, bail};
use fixture::client::{Arguments, Client, Load, NAME, Work};
use serde_json::{Map, Value, json};
use turbomcp::{
    client::{ClientBuilder, ClientHandler, ConnectMode, async_trait, connect_http},
    neutral::{Content, ElicitAction, ElicitOutcome, ElicitParams},
};

pub async fn call(url: String, load: Load) -> Result<()> {
    let builder = ClientBuilder::new("bench", "1.0.0").with_connect_mode(ConnectMode::Modern);
    let builder = match load.work {
        Work::Ask => builder.with_capabilities(json!({"elicitation": {}})).with_handler(User),
        Work::List => builder.with_response_cache(false),
        _ => builder,
    };
    load.run(Turbomcp(connect_http(builder, &url).await?)).await
}

struct Turbomcp(turbomcp::client::Client);

impl Client for Turbomcp {
    async fn text(&self, tool: &'static str, arguments: Arguments) -> Result<String> {
        match self.0.call_tool(tool, arguments).await?.content.pop() {
            Some(Content::Text { text, .. }) => Ok(text),
            _ => bail!("the result has no text"),
        }
    }

    async fn structured(&self, tool: &'static str, arguments: Arguments) -> Result<Option<Value>> {
        Ok(self.0.call_tool(tool, arguments).await?.structured_content)
    }

    async fn count_tools(&self, prefix: &str) -> Result<usize> {
        let tools = self.0.list_all_tools().await?;
        Ok(tools.iter().filter(|tool| tool.name.starts_with(prefix)).count())
    }
}

struct User;

#[async_trait]
impl ClientHandler for User {
    async fn elicit(&self, _: ElicitParams) -> ElicitOutcome {
        ElicitOutcome::new(ElicitAction::Accept, Map::from_iter([("name".to_owned(), NAME.into())]))
    }
}
