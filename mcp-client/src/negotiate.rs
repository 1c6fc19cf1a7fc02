//! [Finding out] which revision and transport a server speaks.
//!
//! [Finding out]: https://modelcontextprotocol.io/specification/2026-07-28/basic/versioning#backward-compatibility-with-initialization-based-versions

use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::maybe_done;
use tandem_mcp_core::protocol::{DiscoverResult, InitializeResult, meta_key};
use tandem_mcp_core::{Method, Printable, RawJson, Revision, RpcError};
use tandem_mcp_transport::client::Link;
use tandem_mcp_transport::{Error, ErrorKind, TransportKind};

use crate::Target;
use crate::hub::Hub;
use crate::live::{Live, ServerDetails};
use crate::request::{Request, malformed};
use crate::timer::Timer;
use crate::watch::Unlinked;

/// What `server/discover` has shown.
enum Probe {
    Discovered(Box<Live>),
    /// The server wants `initialize`, perhaps with one revision in particular.
    Handshake(Option<Revision>),
}

struct Negotiation<'a> {
    hub: &'a Arc<Hub>,
    target: &'a mut Target,
    /// The latest attempt's link, to be closed if nothing comes of it.
    link: Option<Arc<Link>>,
}

/// Connects. Without `probe` it keeps the transport, and goes straight to the handshake.
pub(crate) async fn open(
    hub: &Arc<Hub>,
    target: &mut Target,
    probe: bool,
    give_up: impl Future<Output = Error>,
) -> Result<Live, Error> {
    let mut negotiation = Negotiation { hub, target, link: None };
    let timer = Timer::of(hub, "startup_timeout", hub.settings.startup_timeout);
    let connecting = async { timer.run("connecting", pin!(negotiation.run(probe))).await };
    let error = tokio::select! {
        biased;
        cause = give_up => cause,
        outcome = connecting => match outcome {
            Ok(live) => return Ok(live),
            Err(error) => error,
        },
    };
    let remarks = negotiation.target.remarks();
    negotiation.hang_up().await;
    Err(if error.is_timeout() {
        Error::new(error.kind(), format!("{error}{remarks}"))
    } else {
        error
    })
}

impl Negotiation<'_> {
    async fn run(&mut self, probe: bool) -> Result<Live, Error> {
        let error = match self.attempt(probe).await {
            Err(error) if newest(self.hub, true, |_| true).is_some() => error,
            outcome => return outcome,
        };
        let probed = probe && newest(self.hub, false, |_| true).is_some();
        let status = error.http_status().map(|status| status.as_u16());
        if error.is_closed() && probed && self.target.respawns() {
            // Some older servers exit at a method that they do not know.
            self.attempt(false).await
        } else if probe && matches!(status, Some(400 | 404 | 405)) && self.target.fall_back() {
            match self.attempt(false).await {
                Err(second) if second.http_status().is_some() && !second.is_unauthorized() => {
                    Err(error)
                }
                outcome => outcome,
            }
        } else {
            Err(error)
        }
    }

    /// The link stays, so that a wait which is cut short is taken up again.
    async fn hang_up(&mut self) {
        if let Some(link) = &self.link {
            link.wire().close().await;
        }
    }

    async fn attempt(&mut self, probe: bool) -> Result<Live, Error> {
        self.hang_up().await;
        let hub = self.hub;
        let dialing = self.target.dial(Arc::new(Unlinked(hub.clone())), hub.activity.clone());
        let link = &*self.link.insert(Arc::new(dialing.await?));
        let can_probe = !matches!(link.wire().kind(), TransportKind::Sse | TransportKind::Rest);
        let Some(revision) = newest(hub, false, |_| probe && can_probe) else {
            return shake_hands(hub, link, None).await;
        };
        let mut probing = pin!(discover(hub, link, revision));
        let probe = if newest(hub, true, |_| true).is_some() {
            let timer = Timer::of(hub, "probe_timeout", hub.settings.probe_timeout);
            timer.run("the probe", pin!((&mut probing).map(Ok))).await.ok()
        } else {
            Some((&mut probing).await)
        };
        match probe.transpose()? {
            Some(Probe::Discovered(live)) => Ok(agreed(*live)),
            Some(Probe::Handshake(revision)) => shake_hands(hub, link, revision).await,
            None => shake_hands_unless(hub, link, probing).await,
        }
    }
}

async fn discover(
    hub: &Arc<Hub>,
    link: &Arc<Link>,
    mut revision: Revision,
) -> Result<Probe, Error> {
    let mut retried = false;
    let supported = loop {
        let mut live = Live::new(link.clone(), revision, &hub.settings);
        let error = match live.ask(hub, Request::new(Method::Discover)).await {
            Ok(result) => {
                let Ok(found) = result.decode::<DiscoverResult>() else {
                    return Ok(Probe::Handshake(None));
                };
                let supported = found.supported_versions;
                let Some(revision) = newest(hub, false, listed(&supported)) else {
                    break supported;
                };
                let info = found.meta.and_then(|mut meta| meta.remove(meta_key::SERVER_INFO));
                live.revision = revision;
                live.server = ServerDetails {
                    info: info
                        .and_then(|info| serde_json::from_value(info).ok())
                        .unwrap_or_default(),
                    capabilities: found.capabilities,
                    instructions: found.instructions,
                };
                return Ok(Probe::Discovered(Box::new(live)));
            }
            Err(error) => error,
        };
        let refusal = error.rpc().filter(|rpc| rpc.code == RpcError::UNSUPPORTED_REVISION);
        let Some(supported) = refusal.and_then(|rpc| rpc.detail::<Vec<String>>("supported")) else {
            return if suggests_age(&error) { Ok(Probe::Handshake(None)) } else { Err(error) };
        };
        match newest(hub, false, listed(&supported)) {
            Some(_) if retried => return Err(error),
            Some(other) => (revision, retried) = (other, true),
            None => break supported,
        }
    };
    let revision = newest(hub, true, listed(&supported));
    revision
        .map(|revision| Probe::Handshake(Some(revision)))
        .ok_or_else(|| no_common(hub, &supported.join(", ")))
}

/// Whether a failed probe is an older server's doing, rather than an outage or a refusal.
fn suggests_age(error: &Error) -> bool {
    match (error.kind(), error.rpc(), error.http_status()) {
        (ErrorKind::Peer, Some(rpc), _) => !matches!(
            rpc.code,
            RpcError::HEADER_MISMATCH | RpcError::MISSING_CAPABILITY | RpcError::OVERLOADED
        ),
        (ErrorKind::Transport, _, Some(status)) => !matches!(status.as_u16(), 408 | 429 | 502..),
        (kind, ..) => matches!(kind, ErrorKind::Protocol | ErrorKind::Closed),
    }
}

async fn shake_hands(
    hub: &Arc<Hub>,
    link: &Arc<Link>,
    offer: Option<Revision>,
) -> Result<Live, Error> {
    let offer = offer.or_else(|| newest(hub, true, |_| true));
    let offer = offer.ok_or_else(|| no_common(hub, "only revisions with a handshake"))?;
    let result = match initialize(hub, link, offer).await {
        Err(error) => {
            let supported = error.rpc().and_then(|rpc| rpc.detail::<Vec<String>>("supported"));
            let other = newest(hub, true, listed(&supported.unwrap_or_default()));
            initialize(hub, link, other.ok_or(error)?).await?
        }
        Ok(result) => result,
    };
    let InitializeResult { protocol_version, capabilities, server_info, instructions, .. } = result;
    let revision = newest(hub, true, |revision| revision.as_str() == protocol_version);
    let revision = revision.ok_or_else(|| no_common(hub, &protocol_version))?;
    let server = ServerDetails { info: server_info, capabilities, instructions };
    let live = agreed(Live { server, ..Live::new(link.clone(), revision, &hub.settings) });
    link.notify(&Method::Initialized, |_| {}).await?;
    live.restore(hub).await?;
    Ok(live)
}

/// After silence. It may still be a server without a handshake that was only slow to start.
async fn shake_hands_unless(
    hub: &Arc<Hub>,
    link: &Arc<Link>,
    probing: impl Future<Output = Result<Probe, Error>>,
) -> Result<Live, Error> {
    let (mut probing, mut shaking) =
        (pin!(maybe_done(probing)), pin!(shake_hands(hub, link, None)));
    let outcome = tokio::select! {
        outcome = &mut shaking => outcome,
        () = &mut probing => shaking.await,
    };
    if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Peer) {
        _ = tokio::time::timeout(hub.settings.probe_timeout, &mut probing).await;
        if let Some(Ok(Probe::Discovered(live))) = probing.take_output() {
            return Ok(agreed(*live));
        }
    }
    outcome
}

async fn initialize(
    hub: &Arc<Hub>,
    link: &Arc<Link>,
    offer: Revision,
) -> Result<InitializeResult, Error> {
    let live = Live::new(link.clone(), offer, &hub.settings);
    let rest = RawJson::object(|params| {
        params.text("protocolVersion", offer.as_str());
        params.raw("capabilities", &live.capabilities).raw("clientInfo", &live.info);
    });
    let request = Request { rest, ..Request::new(Method::Initialize) };
    live.ask(hub, request).await?.decode().map_err(malformed)
}

fn agreed(live: Live) -> Live {
    live.link.wire().agree(live.revision);
    live
}

/// The newest accepted revision of one era that `fits`.
fn newest(hub: &Hub, handshake: bool, fits: impl Fn(Revision) -> bool) -> Option<Revision> {
    let mut accepted = hub.settings.revisions.iter().copied();
    accepted.find(|&revision| revision.has_handshake() == handshake && fits(revision))
}

fn listed(dates: &[String]) -> impl Fn(Revision) -> bool {
    |revision| dates.iter().any(|date| date == revision.as_str())
}

fn no_common(hub: &Hub, spoken: &str) -> Error {
    let accepted: Vec<_> =
        hub.settings.revisions.iter().map(|revision| revision.as_str()).collect();
    let problem = format!(
        "the server speaks {}, and this client's revisions are [{}]",
        Printable::line(spoken),
        accepted.join(", ")
    );
    Error::new(ErrorKind::Protocol, problem)
}
