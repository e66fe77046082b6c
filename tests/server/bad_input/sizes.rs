//! Single requests that are long, or deep, or that would take far more memory or time than bytes.

use apogee_client::{Connection, Filter, Outgoing, Pull};
use apogee_wire::MAX_FRAME_BYTES;
use apogee_wire::code::{request, response};
use apogee_wire::message::BatchItem;
use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::confined::{MEMORY_BYTES, confined};
use super::{expect_refusal, frame, last_words};
use crate::harness::{outcome, outgoing, pull};

/// Leaves room for a header, and for the JSON around a list.
const ROOM: usize = MAX_FRAME_BYTES - 1000;

fn list(entry: &str, count: usize) -> String {
    format!("[{}{entry}]", format!("{entry},").repeat(count - 1))
}

/// As long as a frame allows.
fn longest_list(entry: &str) -> String {
    list(entry, ROOM / (entry.len() + 1))
}

fn queue(connection: &mut Connection, code: i32, body: &str) {
    connection.request(code, 0).body(|out| out.extend(body.as_bytes()));
}

fn heartbeat(consumers: &str) -> String {
    format!(r#"{{"clientID":"c","consumerDataSet":{consumers}}}"#)
}

fn consumer(subscriptions: &str) -> String {
    format!(r#"{{"groupName":"g","subscriptionDataSet":{subscriptions}}}"#)
}

#[tokio::test]
async fn a_frame_is_read_up_to_its_limits_and_no_further() {
    confined(async |server, _| {
        let filling = "x".repeat(MAX_FRAME_BYTES - 4 - r#"{"remark":""}"#.len());
        let largest = frame(0, format!(r#"{{"remark":"{filling}"}}"#).as_bytes());
        assert!(last_words(&server.broker, &largest).await.contains("it needs a `code`"));
        let too_large = (MAX_FRAME_BYTES as u32 + 1).to_be_bytes();
        assert!(last_words(&server.broker, &too_large).await.contains("outside 4 to 16777216"));

        let json = format!(r#"{{"code":105,"extFields":{{{}"":0}}}}"#, r#""":0,"#.repeat(ROOM / 5));
        assert!(last_words(&server.broker, &frame(0, json.as_bytes())).await.contains("at most 128"));
        let binary = [&[0; 17][..], &(ROOM as u32).to_be_bytes(), &vec![0; ROOM]].concat();
        assert!(last_words(&server.broker, &frame(1, &binary)).await.contains("over 128 fields"));

        let connection = &mut Connection::open(&server.name_server).await.unwrap();
        connection.request(request::ROUTE, 0).text("topic", &"x".repeat(ROOM)).finish();
        expect_refusal(connection, "use 1 to 127 of").await;
    })
    .await;
}

#[tokio::test]
async fn a_message_is_refused_past_each_limit() {
    confined(async |_, connection| {
        connection.send(0, outgoing("t", 0), |out| out.extend(vec![0; ROOM]));
        expect_refusal(connection, "over the limit of 4194304; send less, or raise maxMessageSize").await;
        let properties = &format!("a\u{1}{}", "x".repeat(ROOM));
        connection.send(0, Outgoing { properties, ..outgoing("t", 0) }, |out| out.push(0));
        expect_refusal(connection, "over the limit of 32256; move some into the body").await;
        connection.send(0, Outgoing { batch: true, ..outgoing("t", 0) }, |out| {
            (0..65_537).for_each(|_| BatchItem { flag: 0, body: b"m", properties: "" }.encode(out));
        });
        expect_refusal(connection, "over 65536 messages; split it").await;
    })
    .await;
}

#[tokio::test]
async fn deep_json_takes_no_stack() {
    confined(async |server, connection| {
        let deep = "[".repeat(1 << 20);
        let header = frame(0, format!(r#"{{"code":105,"other":{deep}"#).as_bytes());
        assert!(last_words(&server.broker, &header).await.contains("JSON header is malformed"));
        for start in [r#"{"other":"#, r#"{"consumerDataSet":"#, r#"{"consumerDataSet":[{"consumeType":"#] {
            queue(connection, request::HEARTBEAT, &format!("{start}{deep}"));
            expect_refusal(connection, "the body of request 34").await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_tree_in_place_of_a_heartbeats_enum_is_not_built() {
    confined(async |_, connection| {
        let tree = list(r#"{"":0}"#, 1 << 20);
        queue(
            connection,
            request::HEARTBEAT,
            &heartbeat(&format!(r#"[{{"groupName":"g","consumeType":{tree}}}]"#)),
        );
        expect_refusal(connection, "expected a name or an ordinal").await;
    })
    .await;
}

#[tokio::test]
async fn a_list_of_tiny_entries_is_refused_at_its_limit() {
    confined(async |_, connection| {
        let producers = format!(r#"{{"clientID":"c","producerDataSet":{}}}"#, longest_list(r#"["p"]"#));
        let locks =
            format!(r#"{{"consumerGroup":"g","clientId":"c","mqSet":{}}}"#, longest_list(r#"["b",0,"t"]"#));
        let acks = format!(r#"{{"acks":{}}}"#, longest_list(r#"["g","t",0,0,0,""]"#));
        let one_long = format!("[{}]", consumer(&longest_list(r#"["t"]"#)));
        let many_short = longest_list(&consumer(&list(r#"["t"]"#, 1000)));
        for (code, body, words) in [
            (request::HEARTBEAT, producers, "over 10000 producer groups; spread"),
            (request::HEARTBEAT, heartbeat(&longest_list(r#"["g"]"#)), "over 10000 consumers; spread"),
            (request::HEARTBEAT, heartbeat(&one_long), "over 100000 subscriptions; spread"),
            (request::HEARTBEAT, heartbeat(&many_short), "over 100000 subscriptions; spread"),
            (request::LOCK_QUEUES, locks.clone(), "over 100000 queues; spread"),
            (request::UNLOCK_QUEUES, locks, "over 100000 queues; spread"),
            (request::BATCH_ACK, acks, "over 65536 acks; split"),
        ] {
            queue(connection, code, &body);
            expect_refusal(connection, words).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_long_name_is_refused_before_it_is_looked_up_for_each_entry() {
    confined(async |_, connection| {
        let (name, queues) = ("x".repeat(8 << 20), list(r#"["b",0,"t"]"#, 100_000));
        let locks = format!(r#"{{"consumerGroup":"{name}","clientId":"c","mqSet":{queues}}}"#);
        let acks = |group: &str, topic: &str, bytes| {
            let bits = BASE64_STANDARD.encode(vec![0xFF; bytes]);
            format!(r#"{{"acks":[{{"c":"{group}","t":"{topic}","q":0,"so":0,"pt":0,"b":"{bits}"}}]}}"#)
        };
        for (code, body, words) in [
            (request::LOCK_QUEUES, locks.clone(), "not a legal group name"),
            (request::UNLOCK_QUEUES, locks, "not a legal group name"),
            (request::BATCH_ACK, acks(&name, "t", 8192), "not a legal group name"),
            (request::BATCH_ACK, acks("g", &name, 8192), "not a legal topic name"),
            (request::BATCH_ACK, acks("g", "t", 1 << 20), "over 65536 messages; split it"),
        ] {
            queue(connection, code, &body);
            expect_refusal(connection, words).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_heartbeat_is_refused_before_its_filters_fill_the_memory() {
    confined(async |_, connection| {
        // Of all expressions, this takes the most memory for its length.
        let sql = vec![format!("{}a BETWEEN 1 AND 2", "-+".repeat(30)); 400].join(" OR ");
        let subscriptions = longest_list(&format!(r#"["t","{sql}","SQL92"]"#));
        queue(connection, request::HEARTBEAT, &heartbeat(&format!("[{}]", consumer(&subscriptions))));
        expect_refusal(connection, "over 1048576 bytes of SQL92 filters; shorten").await;

        let most = list(&format!(r#"["t","{sql}","SQL92"]"#), (1 << 20) / sql.len());
        queue(connection, request::HEARTBEAT, &heartbeat(&format!("[{}]", consumer(&most))));
        assert_eq!(outcome(connection).await, (response::OK, String::new()));
    })
    .await;
}

#[tokio::test]
async fn a_filter_is_refused_past_each_limit() {
    confined(async |_, connection| {
        // No chain is over 64 long, and no bracket over 64 deep, but each chain sits on top of the last.
        let stacked =
            (1..62).fold("TRUE".to_owned(), |inner, links| format!("({inner}{})", "<>TRUE".repeat(links)));
        for (sql, words) in [
            (" ".repeat(32_769), "longer than 32768 bytes"),
            ("(".repeat(32_768), "nests over 64 deep"),
            ("NOT ".repeat(8192), "nests over 64 deep"),
            (stacked, "nests over 64 deep"),
            ("a OR ".repeat(6000) + "a", "names properties over 1024 times"),
        ] {
            connection.pull(0, Pull { filter: Filter::Sql(&sql), ..pull(3, 0) });
            expect_refusal(connection, words).await;
        }
    })
    .await;
}

/// A zlib stream of `1 + 258 * 8 * (periods + 2)` zeros, which would take long to make by compressing.
fn deflated_zeros(periods: usize) -> (Vec<u8>, usize) {
    // A last block with fixed codes, a zero, some copies of 258 bytes from 1 byte back, and the end.
    let bits = format!("110{}{}0000000", "00110000", "1100010100000".repeat(16));
    let byte = |bits: &[u8]| bits.iter().rfold(0, |byte, bit| byte << 1 | (bit - b'0'));
    let block: Vec<u8> = bits.as_bytes().chunks(8).map(byte).collect();
    let zeros = 1 + 258 * 8 * (periods + 2);
    let adler = ((zeros % 65_521) as u32) << 16 | 1;
    // Eight copies fill 13 bytes exactly.
    let stream = [b"\x78\x01", &block[..2], &block[2..15].repeat(periods), &block[2..], &adler.to_be_bytes()];
    (stream.concat(), zeros)
}

#[tokio::test]
async fn a_zip_bomb_is_stored_and_served_as_it_is() {
    /// Compressed, with zlib.
    const SYS_FLAG: i32 = 0x301;
    let (bomb, inflated_bytes) = deflated_zeros(320_000);
    assert!(inflated_bytes > MEMORY_BYTES);
    confined(async |_, connection| {
        let request = connection.request(request::SEND, 0).text("topic", "t").number("queueId", 0);
        request.number("sysFlag", SYS_FLAG).body(|out| out.extend(&bomb));
        assert_eq!(outcome(connection).await.0, response::OK);

        for filter in [Filter::Tags("*"), Filter::Sql("a IS NULL")] {
            connection.pull(0, Pull { filter, ..pull(0, 0) });
            let served = connection.response(|response| {
                let message = response.pulled()?.messages.next().unwrap()?;
                Ok((message.sys_flag, message.body.bytes() == bomb))
            });
            assert_eq!(served.await.unwrap(), (SYS_FLAG, true));
        }
    })
    .await;
}
