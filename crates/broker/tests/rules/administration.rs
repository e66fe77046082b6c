use apogee_broker::{Found, Pull, Reason, ResetTarget, Role, TopicConfig};
use apogee_store::{Millis, QueueOffset};

use crate::rig::{Rig, pull, to};

/// A group that has read two messages, sent a second apart.
fn caught_up() -> Rig {
    let mut rig = Rig::new();
    rig.send("t", "a", &[]);
    rig.pass(1000);
    rig.send("t", "b", &[]);
    rig.broker.commit_offset("g", "t", 0, QueueOffset(2), rig.now).unwrap();
    rig
}

fn reset(rig: &mut Rig, target: ResetTarget, may_skip: bool) -> Result<u64, Reason> {
    let offsets = rig
        .ask(|broker, _| broker.reset_offsets("g", "t", Some(0), target, may_skip))
        .map_err(|it| it.reason)?;
    rig.commit();
    rig.cut_power();
    assert_eq!(rig.broker.committed_offset("g", "t", 0), Some(offsets[0].1));
    Ok(offsets[0].1.0)
}

#[test]
fn an_offline_group_is_reset_by_time_offset_or_end() {
    let mut rig = caught_up();
    let second = rig.now;
    assert_eq!(reset(&mut rig, ResetTarget::Time(second), true), Ok(1));
    assert_eq!(reset(&mut rig, ResetTarget::End, false), Ok(1));
    assert_eq!(reset(&mut rig, ResetTarget::End, true), Ok(2));
    assert_eq!(reset(&mut rig, ResetTarget::Offset(QueueOffset(3)), true), Err(Reason::BadArgument));
}

#[test]
fn a_running_consumer_cannot_undo_a_reset_even_across_a_crash() {
    let mut rig = caught_up();
    rig.join("g", Role::Pull, "t");
    reset(&mut rig, ResetTarget::Time(Millis(0)), true).unwrap();
    assert!(rig.broker.commit_offset("g", "t", 0, QueueOffset(2), rig.now).is_err());
    let redirected = rig.pull(Pull { commit: Some(QueueOffset(2)), ..pull("t", 0, 2) }).unwrap();
    assert_eq!((redirected.found, redirected.next), (Found::Moved, QueueOffset(0)));
    assert_eq!(rig.broker.committed_offset("g", "t", 0), Some(QueueOffset(0)));
    assert_eq!(rig.bodies(pull("t", 0, 0)), ["a", "b"]);
    assert!(rig.broker.commit_offset("g", "t", 0, QueueOffset(2), rig.now).is_ok());
}

#[test]
fn a_new_topic_with_a_deleted_ones_name_starts_clean() {
    for checkpoint in [Rig::commit, Rig::checkpoint] {
        let mut rig = caught_up();
        rig.join("g", Role::Pull, "t");
        let old = rig.place("t", "old", &[]);
        rig.send("t", "timer", &[("DELAY", "1")]);
        checkpoint(&mut rig);
        rig.broker.delete_topic("t", rig.now);
        for body in ["x", "y", "z"] {
            rig.send("t", body, &[]);
        }
        checkpoint(&mut rig);
        rig.cut_power();
        rig.pass(5000);

        assert_eq!(
            (rig.broker.committed_offset("g", "t", 0), rig.broker.statistics(rig.now).held),
            (None, 0)
        );
        assert_eq!(
            rig.pull(pull("t", 0, 2)).unwrap().next,
            QueueOffset(0),
            "a running consumer starts again"
        );
        assert_eq!(rig.bodies(pull("t", 0, 0)), ["x", "y", "z"]);
        assert_eq!(rig.send_back(old, 0, None).unwrap_err().reason, Reason::NoMessage);
    }
}

#[test]
fn a_timer_whose_queue_is_gone_fires_in_another() {
    let mut rig = Rig::new();
    rig.stage(to("t", 3), "m", &[("DELAY", "1")]).unwrap();
    rig.broker.put_topic("t", TopicConfig::with_queues(1), rig.now).unwrap();
    rig.commit();
    rig.pass(2000);
    assert_eq!(rig.bodies(pull("t", 0, 0)), ["m"]);
}
