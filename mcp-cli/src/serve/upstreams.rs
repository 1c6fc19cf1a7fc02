//! Which connection a call takes.
//!
//! With a handshake, a server keeps state for its connection, and may ask or log without naming a
//! call. So each caller gets a connection of its own to such a server, and only servers on
//! 2026-07-28 or REST are shared.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tandem_mcp::host::HostBuilder;
use tandem_mcp::protocol::{Ability, ClientCapabilities, ElicitResult, SampleResult};
use tandem_mcp::{
    Call, ClientBuilder, ClientSession, Error, Host, Method, RpcError, Server, TransportKind,
};
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use super::desk::Desk;
use super::mirror;
use crate::servers::{Hosts, Servers};

const MOST_PRIVATE: usize = 64;
const LONGEST_IDLE: Duration = Duration::from_secs(30 * 60);
const LONGEST_QUEUE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Callers {
    One,
    Many,
}

pub(super) struct Upstreams {
    builder: HostBuilder,
    client: ClientBuilder,
    hosts: Hosts,
    callers: Callers,
    /// Gives the catalogue, and takes the calls that may share a connection.
    common: OnceCell<Arc<Upstream>>,
    private: Mutex<HashMap<(ClientSession, String), Slot>>,
    places: Arc<Semaphore>,
}

pub(super) struct Upstream {
    pub(super) host: Host,
    pub(super) desk: Arc<Desk>,
    place: Option<OwnedSemaphorePermit>,
}

/// A session's connection to one server.
struct Slot {
    upstream: Arc<OnceCell<Arc<Upstream>>>,
    last_used: Instant,
}

/// What a caller can be asked. Roots are never passed on: some servers take them as permission.
#[derive(Clone, Copy)]
pub(super) struct Abilities([bool; 4]);

const RELAYED: [Ability; 4] =
    [Ability::Form, Ability::Url, Ability::Sampling, Ability::SamplingWithTools];

impl Upstreams {
    pub(super) fn new(servers: &Servers, callers: Callers) -> anyhow::Result<Arc<Self>> {
        let builder = servers.pinned(servers.builder(servers.read()?));
        builder.check()?;
        let upstreams = Arc::new(Self {
            builder,
            client: servers.client().check_output(false),
            hosts: servers.hosts.clone(),
            callers,
            common: OnceCell::new(),
            private: Mutex::default(),
            places: Arc::new(Semaphore::new(MOST_PRIVATE)),
        });
        tokio::spawn(Self::sweep(Arc::downgrade(&upstreams)));
        Ok(upstreams)
    }

    /// Connects to every server and fills the gateway's lists, unless that has been done.
    pub(super) async fn open(
        self: &Arc<Self>,
        server: &Server,
        abilities: Abilities,
    ) -> anyhow::Result<&Host> {
        let connect = async || {
            let desk = Desk::new(self.callers == Callers::One);
            let host = self.hosts.connect(self.reporting_to(&desk, abilities)).await?;
            mirror::start(&host, server, self.clone());
            anyhow::Ok(Arc::new(Upstream { host, desk, place: None }))
        };
        Ok(&self.common.get_or_try_init(connect).await?.host)
    }

    pub(super) async fn for_call(&self, call: &Call, server: &str) -> Result<Arc<Upstream>, Error> {
        let common = self.common.get().expect("every request opens the upstreams first");
        if self.callers == Callers::One {
            return Ok(common.clone());
        }
        let client = common.host.client(server).await?;
        if !client.revision().has_handshake() || client.transport() == TransportKind::Rest {
            return Ok(common.clone());
        }
        let connect = || self.connect_privately(server, Abilities::of(call));
        // Nothing tells whether two requests without a session have the same caller.
        let Some(session) = call.session() else { return connect().await };
        let new = || Slot { upstream: Arc::default(), last_used: Instant::now() };
        let key = (session, server.to_owned());
        let upstream = self.private.lock().entry(key).or_insert_with(new).used();
        upstream.get_or_try_init(connect).await.cloned()
    }

    async fn connect_privately(
        &self,
        server: &str,
        abilities: Abilities,
    ) -> Result<Arc<Upstream>, Error> {
        let place = timeout(LONGEST_QUEUE, self.take_place()).await.map_err(|_| {
            RpcError::overloaded(format!(
                "All {MOST_PRIVATE} of the gateway's connections are busy"
            ))
        })?;
        let desk = Desk::new(true);
        let host = self.reporting_to(&desk, abilities).only(server).connect().await?;
        Ok(Arc::new(Upstream { host, desk, place: Some(place) }))
    }

    /// Many clients never end their sessions, so the connection that has been idle longest gives way.
    async fn take_place(&self) -> OwnedSemaphorePermit {
        if self.places.available_permits() == 0 {
            let mut private = self.private.lock();
            let idle =
                private.iter().filter(|(_, slot)| slot.upstream.initialized() && !slot.is_busy());
            if let Some(key) =
                idle.min_by_key(|(_, slot)| slot.last_used).map(|(key, _)| key.clone())
            {
                private.remove(&key);
            }
        }
        self.places.clone().acquire_owned().await.expect("it is never closed")
    }

    fn reporting_to(&self, desk: &Arc<Desk>, abilities: Abilities) -> HostBuilder {
        let (client, for_logs, desk) = (self.client.clone(), desk.clone(), desk.clone());
        let builder = self.builder.clone().on_log(move |server, line| for_logs.log(server, line));
        builder.client(move |server| abilities.relay(client.clone(), &desk, server.into()))
    }

    /// Closes the connections of sessions that have ended or gone quiet.
    async fn sweep(this: Weak<Self>) {
        while let Some(upstreams) = this.upgrade() {
            upstreams.private.lock().retain(|(session, _), slot| {
                if slot.is_busy() {
                    slot.last_used = Instant::now();
                }
                !session.has_ended() && slot.last_used.elapsed() < LONGEST_IDLE
            });
            drop(upstreams);
            sleep(Duration::from_secs(1)).await;
        }
    }
}

impl Slot {
    fn used(&mut self) -> Arc<OnceCell<Arc<Upstream>>> {
        self.last_used = Instant::now();
        self.upstream.clone()
    }

    fn is_busy(&self) -> bool {
        Arc::strong_count(&self.upstream) > 1
            || self.upstream.get().is_some_and(|upstream| Arc::strong_count(upstream) > 1)
    }
}

impl Drop for Upstream {
    /// The place is free only once the child has ended.
    fn drop(&mut self) {
        if let (Some(place), Ok(runtime)) = (self.place.take(), Handle::try_current()) {
            let host = self.host.clone();
            runtime.spawn(async move {
                host.close().await;
                drop(place);
            });
        }
    }
}

impl Abilities {
    pub(super) const ALL: Self = Self([true; 4]);

    pub(super) fn of(call: &Call) -> Self {
        let declared = call.client_capabilities();
        Self(RELAYED.map(|it| declared.has(it) && it.since() <= call.protocol_version()))
    }

    pub(super) fn to_capabilities(self) -> ClientCapabilities {
        self.iter().fold(ClientCapabilities::new(), ClientCapabilities::with)
    }

    fn relay(self, client: ClientBuilder, desk: &Arc<Desk>, server: Arc<str>) -> ClientBuilder {
        self.iter().fold(client, |client, ability| {
            let (for_user, for_model) =
                ((desk.clone(), server.clone()), (desk.clone(), server.clone()));
            let ask_user = move |question| {
                let (desk, server) = for_user.clone();
                desk.ask::<_, ElicitResult>(server, Method::Elicit, question)
            };
            let ask_model = move |question| {
                let (desk, server) = for_model.clone();
                desk.ask::<_, SampleResult>(server, Method::Sample, question)
            };
            match ability {
                Ability::Form => client.on_elicit(ask_user),
                Ability::Url => client.on_elicit_url(ask_user),
                Ability::Sampling => client.on_sample(ask_model),
                _ => client.on_sample_with_tools(ask_model),
            }
        })
    }

    fn iter(self) -> impl Iterator<Item = Ability> {
        RELAYED.into_iter().zip(self.0).filter_map(|(ability, has)| has.then_some(ability))
    }
}
