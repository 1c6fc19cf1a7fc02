use std::sync::Mutex;

use anyhow::Context;
use rmcp::model::*;
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, NotificationContext, RequestContext};
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
pub struct Plan {
    command: Vec<String>,
    url: String,
    handshake: bool,
    answer: Value,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Step {
    Tool(CallToolRequestParams),
    Prompt(GetPromptRequestParams),
    Resource { name: String },
}

pub async fn follow(plan: Plan) -> anyhow::Result<()> {
    let script = Script { answer: plan.answer, progress: Mutex::default() };
    let lifecycle = if plan.handshake {
        ClientLifecycleMode::Initialize
    } else {
        let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
        ClientLifecycleMode::Auto { preferred_versions, legacy_version: None }
    };
    let client = if let [program, arguments @ ..] = &plan.command[..] {
        let mut command = tokio::process::Command::new(program);
        command.args(arguments);
        script.serve_with_lifecycle(TokioChildProcess::new(command)?, lifecycle).await?
    } else {
        let transport = StreamableHttpClientTransport::from_uri(plan.url);
        script.serve_with_lifecycle(transport, lifecycle).await?
    };

    let revision = client.peer_info().context("no server info")?.protocol_version.clone();
    let tools: Vec<_> = client.list_all_tools().await?.into_iter().map(|tool| tool.name).collect();
    let mut steps = Vec::new();
    for step in plan.steps {
        let result = match step {
            Step::Tool(params) => json!(client.call_tool(params).await?),
            Step::Prompt(params) => json!(client.get_prompt(params).await?),
            Step::Resource { name } => {
                json!(client.read_resource(ReadResourceRequestParams::new(name)).await?)
            }
        };
        // rmcp runs each notification's handler as a task, which may not have had its turn yet.
        tokio::task::yield_now().await;
        let progress = std::mem::take(&mut *client.service().progress.lock().unwrap());
        steps.push(json!({"result": result, "progress": progress}));
    }
    client.cancel().await?;
    println!("{}", json!({"revision": revision, "tools": tools, "steps": steps}));
    Ok(())
}

struct Script {
    answer: Value,
    progress: Mutex<Vec<(f64, Option<f64>)>>,
}

impl ClientHandler for Script {
    fn get_info(&self) -> ClientConfig {
        let capabilities = ClientCapabilities::builder().enable_elicitation().enable_sampling();
        ClientConfig::new(capabilities.build(), Implementation::new("rmcp", "1.0.0"))
    }

    async fn create_elicitation(
        &self,
        _: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        Ok(ElicitResult::new(ElicitationAction::Accept).with_content(self.answer.clone()))
    }

    async fn create_message(
        &self,
        request: CreateMessageRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<CreateMessageResult, ErrorData> {
        let prompt = json!(request.messages[0].content);
        let reply = prompt["text"].as_str().unwrap_or_default().to_uppercase();
        Ok(CreateMessageResult::new(SamplingMessage::assistant_text(reply), "scripted".into()))
    }

    async fn on_progress(
        &self,
        seen: ProgressNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        self.progress.lock().unwrap().push((seen.progress, seen.total));
    }
}
