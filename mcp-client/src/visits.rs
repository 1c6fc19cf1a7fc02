//! Calls that a 2025-11-25 server [refuses] until the user has visited some pages.
//!
//! [refuses]: https://modelcontextprotocol.io/specification/2025-11-25/client/elicitation#url-elicitation-required-error

use std::collections::HashSet;

use tandem_mcp_core::protocol::{Ability, ElicitAction, ElicitRequest, ElicitResult};
use tandem_mcp_core::{Method, RawJson, RpcError};
use tandem_mcp_transport::Error;

use crate::request::malformed;
use crate::watch::Watch;
use crate::{CallInfo, Client};

/// The visits that `error` asks for, if the call's user can be sent on them.
pub(crate) fn required_visits(error: &Error, watch: &Watch) -> Option<Vec<ElicitRequest>> {
    let refusal = error.rpc().filter(|rpc| rpc.code == RpcError::URL_ELICITATION_REQUIRED)?;
    let visits: Vec<ElicitRequest> = refusal.detail("elicitations")?;
    let can_ask = watch.request.method.has_rounds() && watch.capabilities().has(Ability::Url);
    let are_visits = !visits.is_empty() && visits.iter().all(|it| it.needs() == Ability::Url);
    (can_ask && are_visits).then_some(visits)
}

impl Client {
    /// Offers each visit to the user, and waits for them to end. False if one is turned down.
    pub(crate) async fn make_visits(
        &self,
        watch: &Watch,
        visits: &[ElicitRequest],
    ) -> Result<bool, Error> {
        let _visiting = watch.activity.busy();
        let mut notices = self.notifications().await?;
        for visit in visits {
            if !watch.hub.while_open(self.offer(watch, visit)).await? {
                return Ok(false);
            }
        }
        let mut open: HashSet<_> =
            visits.iter().filter_map(|visit| visit.elicitation_id.as_deref()).collect();
        let completions = async {
            while !open.is_empty()
                && let Some(Ok(notice)) = notices.next().await
            {
                if notice.method == Method::ElicitationComplete {
                    open.remove(&*notice.params.text("elicitationId").unwrap_or_default());
                }
            }
        };
        // A server need not tell, so the call is worth trying again either way.
        _ = tokio::time::timeout(watch.timeout(), completions).await;
        Ok(true)
    }

    async fn offer(&self, watch: &Watch, visit: &ElicitRequest) -> Result<bool, Error> {
        let (method, call) = (Method::Elicit, Some(CallInfo::of(&watch.request)));
        let params = RawJson::encode(visit).map_err(malformed)?;
        let handlers = &watch.hub.settings.handlers;
        let answer = handlers.answer(&method, params, self.revision(), watch.capabilities(), call);
        let answer = answer.await.map_err(|why| why.into_error(&method))?;
        Ok(answer.decode::<ElicitResult>().is_ok_and(|it| it.action == ElicitAction::Accept))
    }
}
