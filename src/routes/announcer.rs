//! Keeps the local broker registered with one name server, Apogee's or RocketMQ's.
//!
//! After the first registration, only topics that have changed are sent. So a RocketMQ name server, which
//! takes each registered permission as new, does not undo `wipeWritePerm` for the rest.

use std::sync::Arc;
use std::time::Duration;

use apogee_broker::TopicConfig;
use apogee_client::{Connection, Error};
use apogee_wire::FrameWriter;
use apogee_wire::body::{
    BrokerData, DataVersion, Extras, IntegerKeys, Registration, TopicEntry, TopicTable, write_json,
};
use apogee_wire::code::request;
use foldhash::HashMap;
use tokio::time::{Instant, sleep, timeout};

use super::{LocalBroker, name_is_held};
use crate::complaints::Complaints;
use crate::engine::{self, Engine};

const POLL: Duration = Duration::from_millis(50);
const REDIAL: Duration = Duration::from_millis(200);
const PING: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(3);
/// A name server drops a broker that is silent for this long. RocketMQ 4 always takes 120 s.
const SILENCE: Duration = Duration::from_secs(10);
/// A leader that steps down stays the master for this long, so that routes are not without one before its
/// successor has registered.
const INTERREGNUM: Duration = Duration::from_secs(1);
/// Well within a frame.
const TOPICS_PER_REQUEST: usize = 20_000;

#[derive(Debug, thiserror::Error)]
pub enum Setback {
    #[error(transparent)]
    Client(#[from] Error),
    #[error("it does not answer")]
    Silent,
    #[error("{0}")]
    NameIsHeld(String),
}

async fn patiently<T>(answer: impl Future<Output = Result<T, Error>>) -> Result<T, Setback> {
    Ok(timeout(PATIENCE, answer).await.map_err(|_| Setback::Silent)??)
}

pub async fn announce(local: Arc<LocalBroker>, name_server: String) {
    let complaints = Complaints::default();
    loop {
        let Err(setback) = async { Session::open(&local, &name_server).await?.run().await }.await;
        complaints.log(format!("not registered with name server {name_server}: {setback}"));
        sleep(if let Setback::NameIsHeld(_) = setback { PING } else { REDIAL }).await;
    }
}

pub async fn check_name(local: &LocalBroker, name_server: &str) -> Result<(), Setback> {
    Session::open(local, name_server).await?.check_name().await
}

struct Session<'a> {
    local: &'a LocalBroker,
    name_server: &'a str,
    connection: Connection,
    address: String,
    /// The id and the term of the latest registration, while the name server has that.
    standing: Option<(u64, u64)>,
    version: DataVersion,
    topics: HashMap<Arc<str>, TopicConfig>,
    route_changes: Option<u64>,
}

impl<'a> Session<'a> {
    async fn open(local: &'a LocalBroker, name_server: &'a str) -> Result<Self, Setback> {
        let connection = patiently(Connection::open(name_server)).await?;
        let address = local.address.as_reached_at(connection.local_address()?.ip());
        let (standing, topics, route_changes) = Default::default();
        let version = DataVersion { timestamp: engine::now().0, ..DataVersion::default() };
        Ok(Self { local, name_server, connection, address, standing, version, topics, route_changes })
    }

    /// RocketMQ's name server would let the newcomer take the name, and with it the other's clients.
    async fn check_name(&mut self) -> Result<(), Setback> {
        let (name, cluster) = (&self.local.settings.broker, patiently(self.connection.cluster()).await?);
        let holders =
            || cluster.broker_addr_table.get(name).into_iter().flat_map(|it| it.broker_addrs.values());
        let is_ours = |address: &String| {
            *address == self.address || self.local.replica.as_ref().is_some_and(|it| it.knows_broker(address))
        };
        let rival = holders().next().filter(|_| !holders().any(is_ours));
        rival.map_or(Ok(()), |rival| Err(Setback::NameIsHeld(name_is_held(name, rival))))
    }

    async fn run(mut self) -> Result<std::convert::Infallible, Setback> {
        let (mut pinged_at, mut led_at) = (Instant::now(), None::<Instant>);
        loop {
            let started = Instant::now();
            let standing =
                self.local.replica.as_ref().map_or(Some((BrokerData::MASTER_ID, 0)), |it| it.standing());
            let leads = standing.is_some_and(|(id, _)| id == BrokerData::MASTER_ID);
            led_at = if leads { Some(started) } else { led_at };
            if let Some((standing, engine)) = standing.zip(self.local.post.engine())
                && (leads || led_at.is_none_or(|at| at.elapsed() > INTERREGNUM))
            {
                if started - pinged_at >= PING && self.standing.is_some() {
                    (pinged_at, self.standing) = (started, self.ping().await?);
                }
                self.update(&engine, standing).await?;
            }
            // Waiting on the connection shows at once when the name server has gone. The pause grows with
            // the work, since listing many topics holds up the broker.
            let pause = POLL.max(started.elapsed().min(PING) * 4).min(PING);
            timeout(pause, self.connection.exchange(|_| Ok::<_, Error>(()))).await.unwrap_or(Ok(()))?;
        }
    }

    fn request(&mut self, code: i32, id: u64) -> FrameWriter<'_> {
        let (frame, settings) = (self.connection.request(code, 0), &self.local.settings);
        let frame = frame.text("clusterName", &settings.cluster).text("brokerName", &settings.broker);
        frame.text("brokerAddr", &self.address).number("brokerId", id)
    }

    /// The standing that the name server still knows us by.
    async fn ping(&mut self) -> Result<Option<(u64, u64)>, Setback> {
        let (version, (id, _)) = (self.version, self.standing.expect("it has registered"));
        self.request(request::CHECK_REGISTRATION, id)
            .body(|out| write_json(out, &version, IntegerKeys::Quoted));
        let answer = self.connection.response(|it| it.check().map(|()| it.header.fields.flag("changed")));
        let is_known = patiently(answer).await? == Some(false);
        Ok(self.standing.filter(|_| is_known))
    }

    async fn update(&mut self, engine: &Engine, standing @ (id, term): (u64, u64)) -> Result<(), Setback> {
        let is_new = self.standing != Some(standing);
        let (topics, ticket) = {
            let mut broker = engine.lock();
            let changes = (id == BrokerData::MASTER_ID).then(|| broker.route_changes());
            if std::mem::replace(&mut self.route_changes, changes) == changes && !is_new {
                return Ok(());
            }
            (
                changes.map_or_else(HashMap::default, |_| broker.routes().collect()),
                changes.and_then(|_| broker.ticket()),
            )
        };
        // A topic that is only staged may never come to be.
        if let Some(ticket) = ticket
            && engine.ended.run_until_cancelled(ticket.committed()).await.is_none()
        {
            return Ok(());
        }
        if is_new {
            self.check_name().await?;
        }

        let known = std::mem::replace(&mut self.topics, topics);
        let changed = self.topics.iter().filter(|&(name, config)| is_new || known.get(name) != Some(config));
        let mut changed = Vec::from_iter(changed.map(|(name, config)| entry(name, config)));
        let deleted =
            known.keys().filter(|name| id == BrokerData::MASTER_ID && !self.topics.contains_key(*name));
        let mut deleted = Vec::from_iter(deleted.map(|name| name.to_string()));
        while self.standing != Some(standing) || !changed.is_empty() || !deleted.is_empty() {
            self.version =
                DataVersion { counter: self.version.counter + 1, state_version: term, ..self.version };
            let topics = changed.drain(changed.len().saturating_sub(TOPICS_PER_REQUEST)..).collect();
            let deleted = deleted.split_off(deleted.len().saturating_sub(TOPICS_PER_REQUEST));
            self.register(engine, id, TopicTable { topics, data_version: self.version }, deleted).await?;
            self.standing = Some(standing);
        }
        if is_new {
            tracing::info!("registered with name server {} as id {id}", self.name_server);
        }
        Ok(())
    }

    async fn register(
        &mut self,
        engine: &Engine,
        id: u64,
        table: TopicTable,
        deleted_topics: Vec<String>,
    ) -> Result<(), Setback> {
        let settings = &self.local.settings;
        let apogee = Some(Extras {
            fingerprint: engine.fingerprint(),
            auto_create_topics: settings.auto_create_topics,
            auto_create_groups: settings.auto_create_groups,
            auto_created_queues: settings.auto_created_queues,
            permission: settings.permission.0,
            deleted_topics,
        });
        self.request(request::REGISTER_BROKER, id)
            .text("haServerAddr", "")
            .text("compressed", "false")
            .number("heartbeatTimeoutMillis", SILENCE.as_millis())
            .body(|out| {
                write_json(out, &Registration { table, filter_server_list: [], apogee }, IntegerKeys::Quoted)
            });
        patiently(self.connection.response(|response| response.check())).await
    }
}

fn entry(name: &str, config: &TopicConfig) -> (String, TopicEntry) {
    let TopicConfig { read_queues: read_queue_nums, write_queues: write_queue_nums, permission, .. } =
        *config;
    (
        name.into(),
        TopicEntry { topic_name: name.into(), read_queue_nums, write_queue_nums, perm: permission.0 },
    )
}
