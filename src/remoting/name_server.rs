//! The name server's requests. What it knows is the [`Directory`]'s.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use apogee_broker::{Asker, limits, names};
use apogee_wire::body::{DataVersion, IntegerKeys, Registration, TopicList};
use apogee_wire::code::{request, response};
use tokio::net::TcpStream;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use super::inbox::Inbox;
use super::reply::{Answer, Failure, Reply};
use super::{Budget, Request, connection, exchange};
use crate::complaints::Complaints;
use crate::routes::{Directory, LocalBroker, Registrant, name_is_held};

/// For a broker that does not say how long it may be silent, and the most that one may ask for.
const SILENCE_MS: u64 = 120_000;
/// Release 4.9.4.
const FIRST_VERSION_WITH_STANDARD_JSON: i32 = 401;

/// The two lookups that a consumer makes as it starts come within this time.
const REPEAT: Duration = Duration::from_secs(3);
const REMEMBERED_LOOKUPS: usize = 1024;

/// One connection's lookups. A lookup does not say who makes it, but their pattern does: a consumer
/// asks for its retry topic, and for each topic twice as it starts. A tool asks once, and a producer
/// that finds nothing turns to a template topic.
#[derive(Default)]
struct Lookups {
    recent: VecDeque<(String, Instant)>,
    asked_for_retries: bool,
}

impl Lookups {
    /// Notes the lookup, and says whether it is a consumer's.
    fn is_a_consumers(&mut self, topic: &str) -> bool {
        self.asked_for_retries |= names::retrying_group(topic).is_some();
        self.recent.retain(|(_, at)| at.elapsed() < REPEAT && !names::TEMPLATE_TOPICS.contains(&topic));
        let repeated = self.recent.iter().any(|(earlier, _)| earlier == topic);
        if !repeated && self.recent.len() < REMEMBERED_LOOKUPS && topic.len() <= limits::TOPIC_NAME_BYTES {
            self.recent.push_back((topic.into(), Instant::now()));
        }
        repeated || self.asked_for_retries
    }
}

pub struct NameServer {
    directory: Directory,
    budget: Arc<Budget>,
    complaints: Complaints,
    connections: AtomicU64,
}

impl NameServer {
    pub fn new(local: Option<Arc<LocalBroker>>, budget: Arc<Budget>) -> Arc<Self> {
        let (complaints, connections) = Default::default();
        Arc::new(Self { directory: Directory::new(local), budget, complaints, connections })
    }

    pub async fn serve(self: Arc<Self>, mut stream: TcpStream, stop: CancellationToken) {
        let (Ok(local), Ok(peer), Ok(())) =
            (stream.local_addr(), stream.peer_addr(), connection::prepare(&stream))
        else {
            return;
        };
        let id = self.connections.fetch_add(1, Ordering::Relaxed);
        let mut visit =
            Visit { server: &self, id, local, peer, lookups: Lookups::default(), has_registered: false };
        let client = exchange::Client { peer, budget: &self.budget, complaints: &self.complaints };
        let inbox = &mut Inbox::new(self.budget.requests.clone());
        let ending =
            exchange::answer_each(&mut stream, inbox, client, stop.cancelled(), |it| visit.answer(it)).await;
        if visit.has_registered {
            self.directory.registry().remove("its connection has closed", |broker| broker.connection == id);
        }
        connection::close(stream, ending).await;
    }
}

/// One connection.
struct Visit<'a> {
    server: &'a NameServer,
    id: u64,
    local: SocketAddr,
    peer: SocketAddr,
    lookups: Lookups,
    has_registered: bool,
}

impl Visit<'_> {
    fn answer(&mut self, request: &Request) -> Answer {
        let (directory, fields) = (&self.server.directory, &request.header.fields);
        let topics = |cluster: Option<&str>| {
            let topic_list = directory.topics(|its, _| cluster.is_none_or(|cluster| cluster == its));
            Reply::json(&TopicList { topic_list }, IntegerKeys::Quoted)
        };
        match request.header.code {
            request::ROUTE => self.route(request),
            request::CLUSTER => Ok(Reply::json(&directory.cluster(self.local.ip()), IntegerKeys::Bare)),
            request::LIST_TOPICS => Ok(block_in_place(|| topics(None))),
            request::TOPICS_OF_CLUSTER => block_in_place(|| Ok(topics(Some(fields.text("cluster")?)))),
            // Client 3.2 looks up a prefix for all its names when it starts. No value can be stored.
            request::GET_KV => {
                Err(Failure::Negative(response::NOT_FOUND, "the name server holds no such value".into()))
            }
            request::DELETE_ROUTE => self.delete_route(fields.text("topic")?, fields.get("clusterName")),
            request::WIPE_WRITE_PERMISSION => {
                self.set_wiped(fields.text("brokerName")?, true, "wipeTopicCount")
            }
            request::ADD_WRITE_PERMISSION => {
                self.set_wiped(fields.text("brokerName")?, false, "addTopicCount")
            }

            request::REGISTER_BROKER => block_in_place(|| self.register(request)),
            request::UNREGISTER_BROKER => {
                let (name, address) = (fields.text("brokerName")?, fields.text("brokerAddr")?);
                directory.registry().remove("it is stopping", |it| it.name == name && it.address == address);
                Ok(Reply::default())
            }
            request::CHECK_REGISTRATION => {
                let (asked, known): (DataVersion, _) = (request.json()?, self.hear(request)?);
                let reply =
                    known.map_or_else(Reply::default, |known| Reply::json(&known, IntegerKeys::Quoted));
                Ok(reply.field("changed", known != Some(asked)))
            }
            request::BROKER_HEARTBEAT => self.hear(request).map(|_| Reply::default()),
            code => Err(Failure::unsupported(code, "name server")),
        }
    }

    fn route(&mut self, request: &Request) -> Answer {
        let (directory, topic) = (&self.server.directory, request.header.fields.text("topic")?);
        let may_consume = request.rebalances_without_lookup() && self.lookups.is_a_consumers(topic);
        let asker = if may_consume { Asker::Impatient } else { request.asker() };
        // With other brokers, what one of them lacks is no obstacle.
        let only_engine = directory
            .local
            .as_ref()
            .filter(|_| directory.registry().is_empty())
            .and_then(|it| it.post.engine());
        // The client's own error gives no cause, and a lookup does not say whether a producer made it.
        if let Some(obstacle) =
            only_engine.as_ref().and_then(|engine| engine.lock().obstacle_to_sending(topic))
        {
            let text = format_args!("a producer would report \"No route info\", because {obstacle}");
            self.server.complaints.about(self.peer, text);
        }
        let Some(route) = directory.route(topic, asker, self.local.ip()) else {
            let text = match (
                only_engine.and_then(|it| it.lock().route(topic, asker).err()),
                names::check_topic(topic),
            ) {
                (Some(refusal), _) | (_, Err(refusal)) => refusal.text,
                _ if directory.registry().is_empty() => {
                    "no broker has registered with this name server yet".into()
                }
                _ => format!(
                    "no broker has topic {topic}; send to it, or create it with `mqadmin updateTopic`"
                ),
            };
            return Err(Failure::Negative(response::NO_TOPIC, text));
        };
        let standard = request.header.version >= FIRST_VERSION_WITH_STANDARD_JSON
            || request.header.fields.flag("acceptStandardJsonOnly") == Some(true);
        Ok(Reply::json(&route, if standard { IntegerKeys::Quoted } else { IntegerKeys::Bare }))
    }

    /// The local broker's route is never stored, so it is gone exactly when its topic is.
    fn delete_route(&self, topic: &str, cluster: Option<&str>) -> Answer {
        let (directory, cluster) = (&self.server.directory, cluster.filter(|name| !name.is_empty()));
        let local =
            directory.local.as_ref().filter(|it| cluster.is_none_or(|name| name == it.settings.cluster));
        // A follower may not have heard of the deletion yet.
        if local
            .and_then(|local| local.post.tenure())
            .is_some_and(|it| it.engine.lock().topic_config(topic).is_some())
        {
            let text = "the topic exists on the broker, so its route stays; delete it there, and stop its producers first";
            return Err(Failure::Error(response::NO_PERMISSION, text.into()));
        }
        directory.registry().delete_topic(topic, cluster);
        Ok(Reply::default())
    }

    fn set_wiped(&self, name: &str, is_wiped: bool, count_field: &'static str) -> Answer {
        let directory = &self.server.directory;
        if !directory.cluster(self.local.ip()).broker_addr_table.contains_key(name) {
            return Err(Failure::bad_request(format_args!(
                "no broker is named {name:?}; see `mqadmin clusterList`"
            )));
        }
        directory.registry().set_wiped(name, is_wiped);
        tracing::info!(
            "producers are {} broker {name:?}",
            if is_wiped { "kept from" } else { "let back to" }
        );
        Ok(Reply::default()
            .field(count_field, block_in_place(|| directory.topics(|_, its| its == name).len())))
    }

    fn hear(&self, request: &Request) -> Result<Option<DataVersion>, Failure> {
        let (name, address) =
            (request.header.fields.text("brokerName")?, request.header.fields.text("brokerAddr")?);
        Ok(self.server.directory.registry().hear(name, address, Instant::now()))
    }

    fn register(&mut self, request: &Request) -> Answer {
        let (directory, fields) = (&self.server.directory, &request.header.fields);
        if fields.flag("compressed") == Some(true) {
            return Err(Failure::bad_request(
                "a registration is compressed; set compressedRegister=false on that broker",
            ));
        }
        let registrant = Registrant {
            cluster: fields.text("clusterName")?.into(),
            name: fields.text("brokerName")?.into(),
            id: fields.required("brokerId")?,
            address: fields.text("brokerAddr")?.into(),
            ha_address: fields.get("haServerAddr").unwrap_or_default().into(),
            connection: self.id,
            patience: Duration::from_millis(
                fields.optional("heartbeatTimeoutMillis")?.unwrap_or(SILENCE_MS).min(SILENCE_MS),
            ),
        };
        let refused =
            |text| Failure::Error(response::NO_PERMISSION, format!("a registration is refused: {text}"));
        if let Some(local) = directory.local.as_ref().filter(|local| local.settings.broker == registrant.name)
        {
            return Err(refused(name_is_held(
                &registrant.name,
                &local.address.as_reached_at(self.local.ip()),
            )));
        }
        let (registration, mut registry): (Registration, _) = (request.json()?, directory.registry());
        let master = registry.register(registrant, registration, Instant::now()).map_err(refused)?;
        self.has_registered = true;
        Ok(master.map_or_else(Reply::default, |master| {
            Reply::default().field("masterAddr", &master.address).field("haServerAddr", &master.ha_address)
        }))
    }
}
