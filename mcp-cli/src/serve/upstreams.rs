//! Which connection a call takes.
//!
//! A server with a session keeps state for it, and may ask or log without naming a call. So each
//! caller gets a connection of its own to such a server, and only stateless ones are shared.

use std::sync::Arc;

use parking_lot::Mutex;
use tandem_mcp::client::http::HeaderName;
use tandem_mcp::host::HostBuilder;
use tandem_mcp::{Call, ClientBuilder, Error, Host, Server};
use tokio::sync::OnceCell;

use super::abilities::Abilities;
use super::desk::Desk;
use super::mirror;
use super::pool::{Key, Owner, Place, Pool};
use crate::servers::{Hosts, Servers};

/// Who sends the gateway's requests.
pub(super) enum Callers {
    /// The one at the other end of stdio.
    Stdio,
    /// Over HTTP, where the requests without a session are all one caller's.
    One,
    /// Over HTTP, where this header tells apart those without a session.
    NamedBy(HeaderName),
}

pub(super) struct Upstreams {
    connector: Arc<Connector>,
    hosts: Hosts,
    callers: Callers,
    /// Gives the catalogue, and takes the calls that may share a connection.
    common: OnceCell<Arc<Upstream>>,
    private: Arc<Pool>,
}

pub(super) struct Upstream {
    pub(super) host: Host,
    pub(super) desk: Arc<Desk>,
    pub(super) place: Mutex<Option<Place>>,
}

/// What every host of the gateway is made from.
pub(super) struct Connector {
    builder: HostBuilder,
    client: ClientBuilder,
}

impl Upstreams {
    pub(super) fn new(servers: &Servers, callers: Callers) -> anyhow::Result<Arc<Self>> {
        let builder = servers.pinned(servers.builder(servers.read()?));
        builder.check()?;
        let connector =
            Arc::new(Connector { builder, client: servers.client().check_output(false) });
        let (private, hosts) = (Pool::new(connector.clone()), servers.hosts.clone());
        Ok(Arc::new(Self { connector, hosts, callers, common: OnceCell::new(), private }))
    }

    pub(super) fn is_open(&self) -> bool {
        self.common.initialized()
    }

    /// Connects to every server and fills the gateway's lists, unless that has been done.
    pub(super) async fn open(
        self: &Arc<Self>,
        server: &Server,
        abilities: Abilities,
    ) -> Result<(), Error> {
        let connect = async || {
            let desk = Desk::new(matches!(self.callers, Callers::Stdio));
            let host = self.hosts.connect(self.connector.reporting_to(&desk, abilities)).await?;
            mirror::start(&host, server, self.clone());
            Ok(Arc::new(Upstream { host, desk, place: Mutex::new(None) }))
        };
        self.common.get_or_try_init(connect).await.map(drop)
    }

    pub(super) fn common(&self) -> &Arc<Upstream> {
        self.common.get().expect("every request opens the upstreams first")
    }

    pub(super) async fn for_call(
        &self,
        call: &Call,
        server: &str,
        abilities: Abilities,
    ) -> Result<Arc<Upstream>, Error> {
        let common = self.common();
        if matches!(self.callers, Callers::Stdio)
            || common.host.client(server).await?.is_stateless()
        {
            return Ok(common.clone());
        }
        let key = Key { owner: self.owner(call), server: server.to_owned(), abilities };
        Box::pin(self.private.lend(key)).await
    }

    /// Neither a client's name nor its socket tells who it is: people share programs and proxies.
    fn owner(&self, call: &Call) -> Owner {
        match (call.session(), &self.callers) {
            (Some(session), _) => Owner::Session(session),
            (None, Callers::NamedBy(header)) => {
                // All of the values, since a proxy may add its own to one that a caller made up.
                let values =
                    call.transport().headers().into_iter().flat_map(|it| it.get_all(header));
                let values = values.filter(|it| !it.is_empty()).map(|it| it.as_bytes().to_vec());
                let name: Vec<_> = values.collect();
                if name.is_empty() { Owner::Stranger } else { Owner::Named(name) }
            }
            (None, _) => Owner::Named(Vec::new()),
        }
    }
}

impl Connector {
    /// A connection to one server for one caller.
    pub(super) async fn connect(&self, key: &Key, place: Place) -> Result<Arc<Upstream>, Error> {
        let desk = Desk::new(true);
        let host = self.reporting_to(&desk, key.abilities).only(&key.server).connect().await?;
        Ok(Arc::new(Upstream { host, desk, place: Mutex::new(Some(place)) }))
    }

    fn reporting_to(&self, desk: &Arc<Desk>, abilities: Abilities) -> HostBuilder {
        let (client, for_logs, desk) = (self.client.clone(), desk.clone(), desk.clone());
        let builder = self.builder.clone().on_log(move |server, line| for_logs.log(server, line));
        builder.client(move |server| abilities.relay(client.clone(), &desk, server.into()))
    }
}
