use std::collections::HashMap;

use serde::de::DeserializeOwned;
use serde_json::Value;
use tandem_mcp_core::protocol::{
    Ability, ClientCapabilities, ElicitAction, ElicitMode, ElicitRequest, ElicitResult,
    ListRootsResult, Root, SampleRequest, SampleResult,
};
use tandem_mcp_core::{Adapt, JsonObject, Method, RawJson, Revision, RpcError};
use tandem_mcp_transport::{Error, ErrorKind};

use super::{AnswerError, CallInfo, Handler};

#[derive(Clone, Default)]
pub(crate) struct Handlers {
    pub(crate) form: Option<Handler<ElicitRequest, ElicitResult>>,
    pub(crate) url: Option<Handler<ElicitRequest, ElicitResult>>,
    pub(crate) sample: Option<Handler<SampleRequest, SampleResult>>,
    pub(crate) roots: Option<Handler<(), Vec<Root>>>,
    pub(crate) custom: HashMap<Method, Handler<RawJson, JsonObject>>,
}

pub(crate) enum Unanswered {
    /// The server should not have asked.
    Refused(RpcError),
    Failed(AnswerError),
}

impl Handlers {
    pub(crate) fn is_empty(&self) -> bool {
        let Self { form, url, sample, roots, custom } = self;
        form.is_none() && url.is_none() && sample.is_none() && roots.is_none() && custom.is_empty()
    }

    /// Answers one question in the terms of `revision`.
    pub(crate) async fn answer(
        &self,
        method: &Method,
        params: RawJson,
        revision: Revision,
        declared: &ClientCapabilities,
        call: Option<CallInfo>,
    ) -> Result<RawJson, Unanswered> {
        let unknown = || Unanswered::Refused(RpcError::method_not_found(method));
        let require = |ability: Ability| {
            let problem = format!("This client has not declared {}", ability.as_str());
            declared.has(ability).then_some(()).ok_or_else(|| invalid(problem))
        };
        let encoded = match method {
            Method::Elicit if declared.elicitation.is_some() => {
                let request: ElicitRequest = decode(&params)?;
                require(request.needs())?;
                let handler = match &request.mode {
                    None | Some(ElicitMode::Form) => &self.form,
                    Some(ElicitMode::Url) => &self.url,
                    Some(mode) => return Err(invalid(format!("There is no mode `{mode}`"))),
                };
                let form = request.requested_schema.clone();
                let result = handler.as_ref().ok_or_else(unknown)?.ask(request, call).await?;
                RawJson::encode(&completed(result, form))
            }
            Method::Sample if declared.sampling.is_some() => {
                let request: SampleRequest = decode(&params)?;
                require(request.needs())?;
                let mut result =
                    self.sample.as_ref().ok_or_else(unknown)?.ask(request, call).await?;
                result.adapt(revision);
                RawJson::encode(&result)
            }
            Method::ListRoots if declared.roots.is_some() => {
                let roots = self.roots.as_ref().ok_or_else(unknown)?.ask((), call).await?;
                RawJson::encode(&ListRootsResult::new(roots))
            }
            _ => {
                let handler = self.custom.get(method).ok_or_else(unknown)?;
                RawJson::encode(&handler.ask(params, call).await?)
            }
        };
        encoded.map_err(|error| Unanswered::Failed(error.into()))
    }
}

fn decode<T: DeserializeOwned>(params: &RawJson) -> Result<T, Unanswered> {
    params.decode().map_err(invalid)
}

fn invalid(problem: impl std::fmt::Display) -> Unanswered {
    Unanswered::Refused(RpcError::invalid_params(problem))
}

/// Only an accepted form has values, and those that are left out get their defaults.
fn completed(mut result: ElicitResult, form: Option<RawJson>) -> ElicitResult {
    let values = result.content.take();
    let Some(form) = form.filter(|_| result.action == ElicitAction::Accept) else { return result };
    let mut values = values.unwrap_or_default();
    values.retain(|_, value| !value.is_null());
    let form: Value = form.decode().unwrap_or_default();
    for (name, field) in form["properties"].as_object().into_iter().flatten() {
        if !field["default"].is_null() {
            values.entry(name).or_insert_with(|| field["default"].clone());
        }
    }
    result.content(values)
}

impl Unanswered {
    /// For a server that sent a request of its own.
    pub(crate) fn into_reply(self, method: &Method) -> RpcError {
        match self {
            Self::Refused(error) => error,
            Self::Failed(cause) => cause.downcast().map_or_else(
                |cause| {
                    tracing::error!(%method, %cause, "the client's handler failed");
                    RpcError::internal("The client could not answer")
                },
                |error| *error,
            ),
        }
    }

    /// For the caller, since a round has no way to carry an error.
    pub(crate) fn into_error(self, method: &Method) -> Error {
        match self {
            Self::Refused(error) => {
                let problem = format!("the server's {method} cannot be answered: {error}");
                Error::new(ErrorKind::Protocol, problem)
            }
            Self::Failed(cause) => {
                let problem = format!("the call was given up, as the handler for {method} failed");
                Error::caused_by(ErrorKind::Cancelled, problem, cause)
            }
        }
    }
}

impl From<AnswerError> for Unanswered {
    fn from(cause: AnswerError) -> Self {
        Self::Failed(cause)
    }
}
