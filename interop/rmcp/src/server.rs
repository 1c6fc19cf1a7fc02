use std::sync::Arc;

use rmcp::handler::server::{tool::InputResponses, wrapper::Parameters};
use rmcp::model::*;
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use rmcp::{prompt, prompt_handler, prompt_router, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

pub async fn serve_stdio() -> anyhow::Result<()> {
    Fixtures.serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(())
}

pub async fn serve_http(
    handler: impl ServerHandler + Clone,
    port: u16,
    stateless: bool,
) -> anyhow::Result<()> {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(!stateless)
        .with_json_response(stateless);
    let sessions = Arc::new(LocalSessionManager::default());
    let service = StreamableHttpService::new(move || Ok(handler.clone()), sessions, config);
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    Ok(axum::serve(listener, axum::Router::new().nest_service("/mcp", service)).await?)
}

type Context = RequestContext<RoleServer>;

#[derive(Clone)]
pub struct Fixtures;

#[derive(Deserialize, JsonSchema)]
struct Pair {
    a: i64,
    b: i64,
}

#[derive(Deserialize, JsonSchema)]
struct Text {
    text: String,
}

#[derive(Deserialize, JsonSchema)]
struct Count {
    count: u32,
}

#[derive(Deserialize, JsonSchema)]
struct Question {
    prompt: String,
}

#[derive(Deserialize, JsonSchema)]
struct PromptArguments {
    arg1: String,
    arg2: String,
}

#[tool_router]
impl Fixtures {
    #[tool]
    fn add(&self, Parameters(Pair { a, b }): Parameters<Pair>) -> String {
        (a + b).to_string()
    }

    #[tool]
    fn echo(&self, Parameters(Text { text }): Parameters<Text>) -> String {
        text
    }

    #[tool]
    fn rows(&self, Parameters(Count { count }): Parameters<Count>) -> CallToolResult {
        let tags = ["red", "green"];
        let row = |id: u32| json!({"id": id, "name": format!("row-{id}"), "score": f64::from(id) / 4.0, "tags": tags});
        CallToolResult::structured(json!({"rows": (0..count).map(row).collect::<Value>()}))
    }

    #[tool]
    async fn steps(
        &self,
        Parameters(Count { count }): Parameters<Count>,
        context: Context,
    ) -> Result<String, ErrorData> {
        if let Some(token) = context.meta.get_progress_token() {
            for step in 1..=count {
                let progress = ProgressNotificationParam::new(token.clone(), step.into());
                context
                    .peer
                    .notify_progress(progress.with_total(count.into()))
                    .await
                    .map_err(fault)?;
            }
        }
        Ok("done".into())
    }

    #[tool]
    async fn confirm(
        &self,
        answers: InputResponses,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let form = json!({"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]});
        let question = json!({"method": "elicitation/create", "params": {"message": "Who is there?", "requestedSchema": form}});
        ask(question, answers, context, "Hello, ", "/content/name").await
    }

    #[tool]
    async fn test_sampling(
        &self,
        Parameters(Question { prompt }): Parameters<Question>,
        answers: InputResponses,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let params = CreateMessageRequestParams::new(vec![SamplingMessage::user_text(prompt)], 100);
        let question = json!(CreateMessageRequest::new(params));
        ask(question, answers, context, "LLM response: ", "/content/text").await
    }
}

/// Asks in the way of the caller's era, then answers `lead` and the answer's text at `pointer`.
async fn ask(
    question: Value,
    InputResponses(answers): InputResponses,
    context: Context,
    lead: &str,
    pointer: &str,
) -> Result<CallToolResponse, ErrorData> {
    let answer = if context.protocol_version() != Some(ProtocolVersion::V_2026_07_28) {
        let request = serde_json::from_value(question).map_err(fault)?;
        json!(context.peer.send_request(request).await.map_err(fault)?)
    } else if let Some(answer) = answers.and_then(|mut answers| answers.remove("question")) {
        answer
    } else {
        let requests = serde_json::from_value(json!({"question": question})).map_err(fault)?;
        return Ok(InputRequiredResult::new(Some(requests), None).into());
    };
    let text = answer.pointer(pointer).and_then(Value::as_str).ok_or_else(|| fault(&answer))?;
    Ok(CallToolResult::success(vec![ContentBlock::text(format!("{lead}{text}"))]).into())
}

fn fault(cause: impl ToString) -> ErrorData {
    ErrorData::internal_error(cause.to_string(), None)
}

#[prompt_router]
impl Fixtures {
    #[prompt]
    async fn test_prompt_with_arguments(
        &self,
        Parameters(PromptArguments { arg1, arg2 }): Parameters<PromptArguments>,
    ) -> Vec<PromptMessage> {
        let text = format!("Prompt with arguments: arg1='{arg1}', arg2='{arg2}'");
        vec![PromptMessage::new_text(Role::User, text)]
    }
}

#[tool_handler]
#[prompt_handler]
impl ServerHandler for Fixtures {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder().enable_tools().enable_prompts();
        ServerConfig::new(capabilities.enable_resources().build())
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: Context,
    ) -> Result<ReadResourceResponse, ErrorData> {
        if request.uri != "test://static-text" {
            return Err(ErrorData::resource_not_found(request.uri, None));
        }
        let text = "This is the content of the static text resource.";
        Ok(ReadResourceResult::new(vec![ResourceContents::text(text, request.uri)]).into())
    }
}
