//! Frames and requests that make no sense.

use apogee_client::{Error, Outgoing};
use apogee_wire::code::{request, response};
use tempfile::tempdir;

use super::{frame, last_words};
use crate::harness::{Server, outcome, outgoing, read_queue, send};

#[tokio::test]
async fn a_malformed_frame_is_explained_and_closes_only_its_own_connection() {
    let directory = tempdir().unwrap();
    let server = Server::start(directory.path(), &[]);
    let mut bystander = server.connect().await;
    let nested = format!(r#"{{"code":34,"extFields":{{"a":{}"#, "[".repeat(100_000));
    let cases = [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "remoting protocol"),
        (b"\x16\x03\x01\x02\x00\x01".to_vec(), "TLS"),
        (b"\x01\x00\x00\x01\x00\x00\x00\x02{}".to_vec(), "16777217 bytes"),
        (frame(7, b"{}"), "encoding 7"),
        (frame(0, b"{\"code\":"), "JSON header is malformed"),
        (frame(0, nested.as_bytes()), "JSON header is malformed"),
        (frame(0, b"\xff"), "not UTF-8"),
        (frame(1, b"\0\x0a"), "binary header"),
    ];
    for (bytes, explanation) in cases {
        let remark = last_words(&server.broker, &bytes).await;
        assert!(remark.contains(explanation), "{remark}");
        send(&mut bystander, outgoing("t", 0), b"m").await.unwrap();
    }
}

#[tokio::test]
async fn a_bad_request_is_refused_and_the_connection_goes_on() {
    let directory = tempdir().unwrap();
    let server = Server::start(directory.path(), &[]);
    let connection = &mut server.connect().await;
    send(connection, outgoing("t", 0), b"first").await.unwrap();

    let batch = Outgoing { batch: true, ..outgoing("t", 0) };
    let sends: [(_, &[u8], _); 5] = [
        (outgoing("../t", 0), b"m", response::BAD_PARAMETER),
        (outgoing("t", 4), b"m", response::BAD_PARAMETER),
        (outgoing("t", 0), &vec![0; (4 << 20) + 1], response::ILLEGAL_MESSAGE),
        (batch, b"", response::ILLEGAL_MESSAGE),
        (batch, &[0; 30], response::ILLEGAL_MESSAGE),
    ];
    for (message, body, expected) in sends {
        assert!(
            matches!(send(connection, message, body).await, Err(Error::Refused { code, .. }) if code == expected)
        );
    }

    connection.request(54_321, 0).finish();
    assert_eq!(outcome(connection).await, (3, "request code 54321 is not supported by this broker".into()));
    connection.request(request::PULL, 0).text("topic", "t").finish();
    assert_eq!(outcome(connection).await, (29, "the header lacks the field `consumerGroup`".into()));
    connection.request(request::HEARTBEAT, 0).body(|out| out.extend([b'['; 100_000]));
    assert_eq!(outcome(connection).await.0, response::BAD_PARAMETER);

    for code in [request::SEND_BACK, request::VIEW_MESSAGE] {
        for position in [0, 72, 150, 1 << 40, i64::MAX] {
            connection.request(code, 0).text("group", "g").number("offset", position).finish();
            let (code, remark) = outcome(connection).await;
            assert!(code != 0 && remark.starts_with("no message begins at log position"), "{remark}");
        }
    }
    assert_eq!(read_queue(connection, 0).await, [b"first"]);
}

#[tokio::test]
async fn every_request_with_arbitrary_fields_is_answered() {
    const NAMES: &str = "topic b consumerGroup group queueId e queueOffset offset commitOffset maxMsgNums sysFlag \
        timestamp delayLevel readQueueNums writeQueueNums perm clientID subscription properties reconsumeTimes \
 key maxNum beginTimestamp endTimestamp invisibleTime extraInfo producerGroup commitLogOffset commitOrRollback";
    const VALUES: [&str; 12] = [
        "t",
        "%RETRY%t",
        "0",
        "1",
        "6",
        "-1",
        "2147483647",
        "9223372036854775807",
        "\0",
        "é",
        "DELAY\u{1}1",
        "",
    ];
    let directory = tempdir().unwrap();
    let server = Server::start(directory.path(), &["--flush", "async"]);
    let (connection, mut random) = (&mut server.connect().await, fastrand::Rng::with_seed(1));
    let codes: Vec<_> = (10..50)
        .chain([105, 106, 200, 206, 215, 216, 222, 300, 310, 320, 324, 361, 370, 200_050, 200_051, 200_053])
        .collect();
    let mut successes = 0;
    for _ in 0..5000 {
        let request = connection.request(codes[random.usize(..codes.len())], 0);
        let mut value = |name: &str| {
            let usual = if ["topic", "b", "group", "consumerGroup"].contains(&name) { "t" } else { "1" };
            if random.u8(..5) == 0 { VALUES[random.usize(..VALUES.len())] } else { usual }
        };
        NAMES.split_whitespace().fold(request, |request, name| request.text(name, value(name))).finish();
        successes += usize::from(outcome(connection).await.0 == response::OK);
    }
    assert!(successes > 500, "too few requests got past parsing to show anything");
}
