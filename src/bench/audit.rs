//! Holds what was read against what was acknowledged.

use anyhow::ensure;

use super::body::Bodies;
use super::reader::{PASSED, Read};
use super::sender::{Receipt, Sent};
use super::workload::{Kind, Workload};

/// Every acknowledged message must be at its acknowledged offset, and nothing else may be stored,
/// apart from messages that the broker reported as failed and kept all the same.
pub fn check(workload: &Workload, sent: &Sent, read: &Read, starts: &[u64]) -> anyhow::Result<()> {
    if workload.kind != Kind::Plain {
        return check_unplaced(sent, read);
    }
    let expected = |id| if workload.is_filtered() && !Bodies::is_rare(id) { PASSED } else { id };
    for &Receipt { queue, offset, id, count } in &sent.receipts {
        let found = offset
            .checked_sub(starts[queue])
            .and_then(|at| read.ids[queue].get(at as usize..)?.get(..count as usize));
        let intact =
            found.is_some_and(|ids| ids.iter().copied().eq((id..id + u64::from(count)).map(expected)));
        ensure!(
            intact,
            "message {id} was acknowledged at offset {offset} of queue {queue}, but is not there"
        );
    }
    let extra = read.ids.iter().map(Vec::len).sum::<usize>() as u64 - sent.messages();
    ensure!(extra <= sent.failures, "{extra} messages were read that were never acknowledged");
    Ok(())
}

/// A timer or a transaction gets its offset later, so it need only arrive, and arrive once.
fn check_unplaced(sent: &Sent, read: &Read) -> anyhow::Result<()> {
    let (mut acknowledged, mut arrived) =
        (Vec::from_iter(sent.receipts.iter().map(|receipt| receipt.id)), read.ids.concat());
    acknowledged.sort_unstable();
    arrived.sort_unstable();
    ensure!(
        acknowledged == arrived,
        "the messages that arrived are not those that were acknowledged, once each"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::histogram;
    use super::super::workload::WORKLOADS;
    use super::*;

    #[test]
    fn lost_moved_and_repeated_messages_fail_the_run() {
        let receipts = vec![Receipt { queue: 0, offset: 5, id: 7, count: 2 }];
        let sent = Sent { receipts, ..Sent::new() };
        let passes = |ids: &[u64]| {
            check(&WORKLOADS[0], &sent, &Read { ids: vec![ids.to_vec()], latency: histogram() }, &[5]).is_ok()
        };
        assert!(passes(&[7, 8]));
        assert!(!passes(&[7]) && !passes(&[8, 7]) && !passes(&[7, 8, 8]));
    }
}
