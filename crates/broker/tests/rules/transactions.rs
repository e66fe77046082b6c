use apogee_broker::Decision::{Commit, Rollback};
use apogee_broker::{ConnectionId, Decision, Event, Reason, Settings};
use apogee_store::Position;

use crate::rig::{CLIENT, Rig, pull};

fn half(rig: &mut Rig) -> Position {
    rig.place("t", "m", &[("TRAN_MSG", "true"), ("PGROUP", "p")])
}

fn end(rig: &mut Rig, group: &str, position: Position, decision: Decision) -> Result<(), Reason> {
    let ended = rig.with_record(position, |broker, record, now| {
        broker.end_transaction(group, position, decision, record, now)
    });
    ended.map_err(|refusal| refusal.reason)
}

/// The producers that have been asked since the last call.
fn asked(rig: &mut Rig) -> Vec<u64> {
    let checks = rig.events().into_iter().filter_map(|event| match event {
        Event::CheckTransaction { connection, half: apogee_store::Span { position, .. } } => {
            rig.broker.count_check(position).then_some(connection.0)
        }
        _ => None,
    });
    checks.collect()
}

#[test]
fn the_first_decision_is_final_whatever_comes_between() {
    let interludes: [fn(&mut Rig); 3] = [
        |_| (),
        |rig| [Rig::commit, Rig::cut_power].iter().for_each(|step| step(rig)),
        |rig| [Rig::checkpoint, Rig::cut_power].iter().for_each(|step| step(rig)),
    ];
    for interlude in interludes {
        for (first, other, delivered) in [(Commit, Rollback, 1), (Rollback, Commit, 0)] {
            let mut rig = Rig::new();
            let position = half(&mut rig);
            interlude(&mut rig);
            assert_eq!(rig.read("t"), []);
            assert_eq!(end(&mut rig, "stranger", position, first), Err(Reason::NoMessage));
            assert_eq!(end(&mut rig, "p", position, first), Ok(()));
            interlude(&mut rig);
            assert_eq!(end(&mut rig, "p", position, first), Ok(()));
            assert_eq!(end(&mut rig, "p", position, other), Err(Reason::Forbidden));
            rig.pass(60_000);
            let messages = rig.read("t");
            assert!(
                messages.len() == delivered
                    && messages.iter().all(|message| message.property("TRAN_MSG").is_none())
            );
            assert_eq!(asked(&mut rig), [0; 0]);
        }
    }
}

#[test]
fn only_checks_that_reach_a_producer_count_and_then_it_is_parked() {
    let mut rig = Rig::with(Settings { max_checks: 2, ..Settings::default() });
    let position = half(&mut rig);
    rig.pass(5999);
    assert_eq!(asked(&mut rig), [0; 0]);
    rig.pass(1);
    assert_eq!(asked(&mut rig), [CLIENT.0]);

    rig.checkpoint();
    rig.cut_power();
    (0..20).for_each(|_| rig.pass(30_000));
    assert_eq!((asked(&mut rig).len(), rig.broker.parked_transactions().count()), (0, 0));
    rig.broker.register_producer(ConnectionId(2), "p", rig.now).unwrap();
    assert_eq!(asked(&mut rig), [2]);

    rig.pass(30_000);
    assert_eq!(asked(&mut rig), [0; 0]);
    assert_eq!(rig.broker.parked_transactions().collect::<Vec<_>>(), [(position, "p")]);
    end(&mut rig, "p", position, Commit).unwrap();
    rig.commit();
    assert_eq!(rig.bodies(pull("t", 0, 0)), ["m"]);
}
