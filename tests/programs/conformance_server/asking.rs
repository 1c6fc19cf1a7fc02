//! Handlers that ask the client. None of them knows which era its caller is of.

use serde::Deserialize;
use tandem_mcp::prelude::*;

pub(crate) fn all() -> Handlers {
    handlers![
        test_sampling,
        test_elicitation,
        test_elicitation_sep1034_defaults,
        test_elicitation_sep1330_enums,
        test_missing_capability,
        test_streaming_elicitation,
        test_input_required_result_elicitation,
        test_input_required_result_sampling,
        test_input_required_result_list_roots,
        test_input_required_result_request_state,
        test_input_required_result_tampered_state,
        test_input_required_result_multiple_inputs,
        test_input_required_result_multi_round,
        test_input_required_result_capabilities,
        test_input_required_result_prompt,
    ]
}

const NO_ANSWER: &str = "The user did not answer";

#[derive(Deserialize, JsonSchema)]
struct Person {
    name: String,
}

/// Asks the model.
#[tool]
async fn test_sampling(ctx: AsyncContext, prompt: String) -> HandlerResult<String> {
    let reply = ctx.sample(Sample::new(prompt).max_tokens(100)).await?;
    Ok(format!("LLM response: {}", reply.text()?))
}

/// Asks the user for an account.
#[tool]
fn test_elicitation(ctx: SyncContext, message: String) -> HandlerResult<String> {
    #[derive(Deserialize, JsonSchema)]
    struct Account {
        /// User's response
        username: String,
        /// User's email address
        email: String,
    }

    let Account { username, email } = ctx.elicit(message)?.accepted().or_message(NO_ANSWER)?;
    Ok(format!("User response: {username}, {email}"))
}

/// Shows a form with a default for each kind of field.
#[tool]
async fn test_elicitation_sep1034_defaults(ctx: AsyncContext) -> HandlerResult<String> {
    #[derive(Debug, Deserialize, serde::Serialize, JsonSchema)]
    #[serde(rename_all = "lowercase")]
    enum Status {
        Active,
        Inactive,
        Pending,
    }

    #[derive(Debug, Deserialize, serde::Serialize, JsonSchema)]
    #[serde(default)]
    struct Profile {
        name: String,
        age: u8,
        score: f64,
        status: Status,
        verified: bool,
    }

    impl Default for Profile {
        fn default() -> Self {
            let name = "John Doe".into();
            Self { name, age: 30, score: 95.5, status: Status::Active, verified: true }
        }
    }

    Ok(format!("Elicitation completed: {:?}", ctx.elicit::<Profile>("Is this you?").await?))
}

/// Shows a form with each kind of choice.
#[tool]
async fn test_elicitation_sep1330_enums(ctx: AsyncContext) -> HandlerResult<String> {
    let untitled = json!({"type": "string", "enum": ["option1", "option2", "option3"]});
    let titled = json!([
        {"const": "value1", "title": "First"},
        {"const": "value2", "title": "Second"},
        {"const": "value3", "title": "Third"},
    ]);
    let fields = json!({
        "untitledSingle": untitled,
        "titledSingle": {"type": "string", "oneOf": titled},
        "legacyEnum": {
            "type": "string",
            "enum": ["opt1", "opt2", "opt3"],
            "enumNames": ["Option One", "Option Two", "Option Three"],
        },
        "untitledMulti": {"type": "array", "items": untitled},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    });
    let answer = ctx.elicit_form("Choose", json!({"type": "object", "properties": fields})).await?;
    Ok(format!("Elicitation completed: {answer:?}"))
}

/// Asks the model without checking that there is one.
#[tool]
fn test_missing_capability(ctx: SyncContext) -> HandlerResult<String> {
    Ok(ctx.sample("Are you there?")?.text()?)
}

/// Reports progress, and then asks for consent.
#[tool]
async fn test_streaming_elicitation(ctx: AsyncContext) -> HandlerResult<bool> {
    ctx.progress(50).await;
    Ok(ctx.confirm("Go on?").await?)
}

/// Asks for a name, under a key that the client may know.
#[tool]
async fn test_input_required_result_elicitation(ctx: AsyncContext) -> HandlerResult<String> {
    let answer = ctx.with_key("user_name").elicit::<Person>("What is your name?").await?;
    Ok(format!("Hello, {}!", answer.accepted().or_message(NO_ANSWER)?.name))
}

/// Asks the model one question.
#[tool]
async fn test_input_required_result_sampling(ctx: AsyncContext) -> HandlerResult<String> {
    Ok(ctx.sample("What is the capital of France?").await?.text()?)
}

/// Lists the client's roots.
#[tool]
fn test_input_required_result_list_roots(ctx: SyncContext) -> HandlerResult<Vec<String>> {
    Ok(ctx.roots()?.into_iter().map(|root| root.uri).collect())
}

/// Goes on after a question, which takes a valid state.
#[tool]
async fn test_input_required_result_request_state(ctx: AsyncContext) -> HandlerResult<String> {
    #[derive(Deserialize, JsonSchema)]
    struct Consent {
        ok: bool,
    }

    let answer = ctx.elicit::<Consent>("Please confirm").await?;
    Ok(format!("state-ok: {}", answer.accepted().or_message(NO_ANSWER)?.ok))
}

/// The same, for a client that changes the state.
#[tool]
async fn test_input_required_result_tampered_state(ctx: AsyncContext) -> HandlerResult<String> {
    test_input_required_result_request_state(ctx).await
}

/// Asks three things at once.
#[tool]
async fn test_input_required_result_multiple_inputs(ctx: AsyncContext) -> HandlerResult<String> {
    let (person, greeting, roots) = tokio::try_join!(
        ctx.elicit::<Person>("What is your name?"),
        ctx.sample("Generate a greeting"),
        ctx.roots(),
    )?;
    let name = person.accepted().or_message(NO_ANSWER)?.name;
    Ok(format!("{} {name}, who has {} roots", greeting.text()?, roots.len()))
}

/// Asks two things, one after the other.
#[tool]
fn test_input_required_result_multi_round(ctx: SyncContext) -> HandlerResult<String> {
    #[derive(Deserialize, JsonSchema)]
    struct Taste {
        color: String,
    }

    let Person { name } = ctx.elicit("What is your name?")?.accepted().or_message(NO_ANSWER)?;
    let Taste { color } = ctx.elicit("Which color?")?.accepted().or_message(NO_ANSWER)?;
    Ok(format!("{name} likes {color}"))
}

/// Asks only what the client can answer.
#[tool]
async fn test_input_required_result_capabilities(ctx: AsyncContext) -> HandlerResult<Vec<String>> {
    let mut answers = Vec::new();
    if ctx.elicit_enabled() {
        let person = ctx.elicit::<Person>("What is your name?").await?;
        answers.extend(person.accepted().map(|person| person.name));
    }
    if ctx.sample_enabled() {
        answers.push(ctx.sample("Generate a greeting").await?.text()?);
    }
    Ok(answers)
}

/// A prompt that asks for its context.
#[prompt]
async fn test_input_required_result_prompt(ctx: AsyncContext) -> HandlerResult<String> {
    #[derive(Deserialize, JsonSchema)]
    struct Setting {
        context: String,
    }

    let answer = ctx.elicit::<Setting>("What context should the prompt use?").await?;
    Ok(format!("Keep in mind: {}", answer.accepted().or_message(NO_ANSWER)?.context))
}
