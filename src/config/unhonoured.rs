//! The keys of `broker.conf` that Apogee does not act on, sorted by how much that matters.

use anyhow::bail;

use super::Flush;

/// A key that promises security or durability. Running without it would break the promise in
/// silence, so only the values that promise nothing are accepted.
struct Promise {
    keys: &'static [&'static str],
    harmless: &'static [&'static str],
    lacking: &'static str,
}

const NO_REPLICAS: &str = "Apogee has no masters and slaves, and makes replicas with --node-id and --peers";
const NO_USERS: &str = "Apogee has no users or access rules, and would let every client in";
const NO_TLS: &str = "Apogee does not encrypt connections";

const PROMISES: &[Promise] = &[
    Promise {
        keys: &["aclEnable", "authenticationEnabled", "authorizationEnabled", "migrateAuthFromV1Enabled"],
        harmless: &["false"],
        lacking: NO_USERS,
    },
    Promise {
        keys: &["tlsEnable", "tls.enable", "useTLS", "tls.server.authClient"],
        harmless: &["false"],
        lacking: NO_TLS,
    },
    Promise { keys: &["tls.server.mode", "tlsMode"], harmless: &["disabled"], lacking: NO_TLS },
    Promise { keys: &["tls.server.need.client.auth"], harmless: &["none"], lacking: NO_TLS },
    Promise {
        keys: &["rejectTransactionMessage"],
        harmless: &["false"],
        lacking: "Apogee always takes transactions",
    },
    Promise { keys: &["brokerRole"], harmless: &["ASYNC_MASTER"], lacking: NO_REPLICAS },
    Promise { keys: &["brokerId"], harmless: &["0"], lacking: NO_REPLICAS },
    Promise {
        keys: &["totalReplicas", "inSyncReplicas", "minInSyncReplicas"],
        harmless: &["1"],
        lacking: NO_REPLICAS,
    },
    Promise {
        keys: &["enableDLegerCommitLog", "enableControllerMode", "allAckInSyncStateSet", "duplicationEnable"],
        harmless: &["false"],
        lacking: NO_REPLICAS,
    },
];

/// Parts of the names of keys that tune RocketMQ's own machinery.
const TUNING: &[&str] = &[
    "thread",
    "pool",
    "jvm",
    "java",
    "heap",
    "mappedfile",
    "mapedfile",
    "pagecache",
    "epoll",
    "socket",
    "semaphore",
    "reentrantlock",
    "waittimemills",
    "flushinterval",
    "leastpages",
    "thoroughinterval",
];

const RETENTION: &[&str] = &["deleteWhen", "diskMaxUsedSpaceRatio", "cleanFileForciblyEnable"];

#[derive(Default)]
pub struct Unhonoured {
    /// Whether `flushDiskType` asks for fsync, if the file has it.
    wants_sync: Option<bool>,
    names_a_name_server: bool,
    retention: Vec<String>,
    tuning: Vec<String>,
    other: Vec<String>,
}

impl Unhonoured {
    pub fn add(&mut self, key: &str, value: &str) -> anyhow::Result<()> {
        let among = |names: &[&str], text: &str| names.iter().any(|name| name.eq_ignore_ascii_case(text));
        if let Some(Promise { harmless, lacking, .. }) =
            PROMISES.iter().find(|promise| among(promise.keys, key))
        {
            if !among(harmless, value) {
                bail!(
                    "{key} is {value:?}, which cannot be honoured: {lacking}; to run all the same, set it to {}",
                    harmless[0]
                );
            }
        } else if among(&["flushDiskType"], key) {
            if !among(&["SYNC_FLUSH", "ASYNC_FLUSH"], value) {
                bail!("{key} is {value:?}, but must be SYNC_FLUSH or ASYNC_FLUSH");
            }
            self.wants_sync = Some(among(&["SYNC_FLUSH"], value));
        } else if among(&["namesrvAddr"], key) {
            self.names_a_name_server = !value.is_empty();
        } else if among(RETENTION, key) {
            self.retention.push(key.into());
        } else if TUNING.iter().any(|part| key.to_ascii_lowercase().contains(part)) {
            self.tuning.push(key.into());
        } else {
            self.other.push(key.into());
        }
        Ok(())
    }

    pub fn notices(self, flush: Flush) -> Vec<String> {
        let flush = match (self.wants_sync, flush) {
            (Some(false), Flush::Sync) => {
                Some("flushDiskType=ASYNC_FLUSH does not turn fsync off; only --flush async does")
            }
            (Some(true), Flush::Async) => Some("flushDiskType=SYNC_FLUSH is overridden by --flush async"),
            _ => None,
        };
        let name_server = (self.names_a_name_server).then_some(
            "namesrvAddr is ignored: this process is its own name server; `apogee broker` registers with others",
        );
        let lists = [
            (
                "ignored, since messages expire at any hour and are never deleted early to make room",
                self.retention,
            ),
            ("ignored as JVM and thread-pool tuning", self.tuning),
            ("ignored as unknown to Apogee", self.other),
        ];
        let lists = lists.into_iter().filter(|(_, keys)| !keys.is_empty());
        let lists = lists.map(|(why, keys)| format!("{why}: {}", keys.join(", ")));
        flush.into_iter().chain(name_server).map(String::from).chain(lists).collect()
    }
}
