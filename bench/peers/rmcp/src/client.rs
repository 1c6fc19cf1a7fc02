//! The testbed's client on rmcp.

use anyhow::{Result, bail};
use fixture::client::{Arguments, Client, Load, NAME, Work};
use rmcp::{
    ClientHandler, ErrorData, RoleClient,
    model::{
        CallToolRequestParams, CallToolResult, ClientConfig, ContentBlock, ElicitRequestParams,
        ElicitResult, ElicitationAction, ElicitationCapability, FormElicitationCapability,
        ProtocolVersion,
    },
    service::{
        ClientCacheConfig, ClientLifecycleMode, ClientServiceExt, RequestContext, RunningService,
    },
    transport::{
        StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde_json::{Value, json};

pub async fn call(url: String, load: Load) -> Result<()> {
    let config =
        StreamableHttpClientTransportConfig::with_uri(url).max_concurrent_requests(load.in_flight);
    // Unlike the one that rmcp makes by itself, this client keeps its connections.
    let transport = StreamableHttpClientTransport::with_client(reqwest::Client::new(), config);
    let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
    let lifecycle = ClientLifecycleMode::Discover { preferred_versions };
    let user = User { takes_questions: load.work == Work::Ask };
    let client = user.serve_with_lifecycle(transport, lifecycle).await?;
    if load.work == Work::List {
        client.set_response_cache_config(ClientCacheConfig::disabled()).await;
    }
    load.run(Rmcp(client)).await
}

struct Rmcp(RunningService<RoleClient, User>);

impl Rmcp {
    async fn call(&self, tool: &'static str, arguments: Arguments) -> Result<CallToolResult> {
        let request = CallToolRequestParams::new(tool).with_arguments(arguments);
        if self.0.service().takes_questions {
            return Ok(self.0.call_tool(request).await?);
        }
        // The peer's `call_tool` makes one round, and so need not keep a copy of the arguments.
        Ok(self.0.peer().call_tool(request).await?)
    }
}

impl Client for Rmcp {
    async fn text(&self, tool: &'static str, arguments: Arguments) -> Result<String> {
        match self.call(tool, arguments).await?.content.pop() {
            Some(ContentBlock::Text(content)) => Ok(content.text),
            _ => bail!("the result has no text"),
        }
    }

    async fn structured(&self, tool: &'static str, arguments: Arguments) -> Result<Option<Value>> {
        Ok(self.call(tool, arguments).await?.structured_content)
    }

    async fn count_tools(&self, prefix: &str) -> Result<usize> {
        let tools = self.0.list_all_tools().await?;
        Ok(tools.iter().filter(|tool| tool.name.starts_with(prefix)).count())
    }
}

struct User {
    takes_questions: bool,
}

impl ClientHandler for User {
    fn get_info(&self) -> ClientConfig {
        let mut config = ClientConfig::default();
        let forms = ElicitationCapability::new().with_form(FormElicitationCapability::new());
        config.capabilities.elicitation = self.takes_questions.then_some(forms);
        config
    }

    async fn create_elicitation(
        &self,
        _: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        Ok(ElicitResult::new(ElicitationAction::Accept).with_content(json!({"name": NAME})))
    }
}
