use apogee::config::{Advertised, Config};
use apogee_broker::Settings;
use tempfile::tempdir;

use crate::harness::{apogee, complaint};

fn read(file: impl AsRef<[u8]>) -> Result<(Config, Vec<String>), String> {
    let mut config = Config::new("data".into());
    let notices = config.apply_broker_conf(file.as_ref()).map_err(|error| format!("{error:#}"))?;
    Ok((config, notices))
}

#[test]
fn the_stock_file_changes_only_retention_and_says_so() {
    let stock = "brokerClusterName = DefaultCluster\nbrokerName = broker-a\nbrokerId = 0\ndeleteWhen = 04\n\
        fileReservedTime = 48\nbrokerRole = ASYNC_MASTER\nflushDiskType = ASYNC_FLUSH\n";
    let (config, notices) =
        read(format!("{stock}sendMessageThreadPoolNums=16\nuseEpollNativeSelector=true\nbrokerNmae=x"))
            .unwrap();
    let settings = Settings { retention_ms: 48 * 3_600_000, ..Settings::default() };
    assert_eq!(config, Config { settings, ..Config::new("data".into()) });
    assert_eq!(
        notices,
        [
            "flushDiskType=ASYNC_FLUSH does not turn fsync off; only --flush async does",
            "ignored, since messages expire at any hour and are never deleted early to make room: deleteWhen",
            "ignored as JVM and thread-pool tuning: sendMessageThreadPoolNums, useEpollNativeSelector",
            "ignored as unknown to Apogee: brokerNmae",
        ]
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "brokerName=b\nautoCreateTopicEnable=false\nmessageDelayLevel=1s 2m\nstorePathRootDir=/数据\nlistenPort=20911\n";
    let settings = Settings {
        broker: "b".into(),
        auto_create_topics: false,
        delay_levels: "1s 120s".parse().unwrap(),
        ..Settings::default()
    };
    let expected = Config { settings, broker_port: 20911, ..Config::new("/数据".into()) };
    let variants = [
        clean.into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('=', " :\t").replace('\n', " \t\n\n  # 注释\n  "),
        clean.replace("autoCreateTopicEnable=false", "AUTOCREATETOPICENABLE=False"),
        format!("brokerName=earlier\n{}", clean.trim_end().replace("1s 2m", "1S \\\n   2M")),
        expected.to_string(),
    ];
    for variant in variants {
        assert_eq!(read(&variant), Ok((expected.clone(), Vec::new())), "{variant}");
    }
    assert_eq!(expected.vip_port(), 20909);
}

#[test]
fn a_promise_that_cannot_be_kept_or_a_bad_value_is_an_error_that_names_the_key() {
    let lines = [
        "aclEnable=true",
        "ACLENABLE=yes",
        "authenticationEnabled=TRUE",
        "tls.server.mode=enforcing",
        "brokerRole=SYNC_MASTER",
        "brokerId=1",
        "enableDLegerCommitLog=true",
        "flushDiskType=SYNC",
        "autoCreateTopicEnable=false # production",
        "brokerName=\"a\"",
        "maxMessageSize=4M",
        "messageDelayLevel=1s,5s",
        "brokerIP1=0.0.0.0",
        "storePathRootDir=~/store",
    ];
    for line in lines {
        let (key, _) = line.split_once('=').unwrap();
        assert!(read(line).unwrap_err().starts_with(key), "{line}");
    }
    assert!(read("aclEnable＝true").unwrap_err().contains("is not a key"));
    assert_eq!(read("aclEnable=false").unwrap().1, [""; 0]);
}

#[test]
fn advertised_addresses_are_hosts_with_or_without_ports() {
    for (given, understood) in
        [("mq.test", "mq.test"), ("127.0.0.2:1", "127.0.0.2:1"), ("::1", "[::1]"), ("[::1]:2", "[::1]:2")]
    {
        assert_eq!(given.parse::<Advertised>().unwrap().to_string(), understood);
    }
    assert!(["", "a,b", "a:b", "::", "http://a"].iter().all(|given| given.parse::<Advertised>().is_err()));
}

#[test]
fn the_command_line_overrides_the_file() {
    let directory = tempdir().unwrap();
    let file = directory.path().join("broker.conf");
    std::fs::write(&file, "listenPort=20911\nbindAddress=0.0.0.0\nbrokerName=b").unwrap();
    let mut check = apogee();
    check.args(["serve", "--check", "--broker-port", "30911", "-c"]).arg(file);
    assert!(complaint(&mut check).contains("--allow-anonymous"));
    let settings = String::from_utf8(check.arg("--allow-anonymous").output().unwrap().stdout).unwrap();
    assert!(settings.contains("listenPort=30911\n") && settings.contains("brokerName=b\n"));
}
