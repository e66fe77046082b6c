//! Dividing a topic's queues on the broker, for clients that ask it to.

use crate::catalog::Fact;
use crate::error::{quoted, refuse};
use crate::{Asker, Broker, Refusal, names};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Assignment {
    Pull(Vec<u32>),
    /// From any queue: leases keep the members apart.
    Pop,
}

impl Broker {
    pub fn set_pop_mode(&mut self, group: &str, topic: &str, pops: bool) -> Result<(), Refusal> {
        self.use_group(group)?;
        self.catalog.topics.get(topic).ok_or_else(|| self.no_topic(topic))?;
        if names::retrying_group(topic).is_some() {
            refuse!(Forbidden, "a retry topic is always pulled; set the mode of the group's own topics");
        }
        self.decide(Fact::PopMode { group: group.into(), topic: topic.into(), pops });
        self.ask_to_rebalance(&group.into());
        Ok(())
    }

    /// `strategy` is the client's name for how to divide, or `None` for a broadcaster.
    pub fn assignment(
        &self,
        group: &str,
        topic: &str,
        client_id: &str,
        strategy: Option<&str>,
    ) -> Result<Assignment, Refusal> {
        let queues = self.route(topic, Asker::Impatient)?.read_queues;
        let Some(strategy) = strategy else { return Ok(Assignment::Pull((0..queues).collect())) };
        if self.catalog.groups.get(group).is_some_and(|group| group.pop_topics.contains(topic)) {
            return Ok(Assignment::Pop);
        }
        let members = self.members(group);
        let Some(place) = members.iter().position(|member| member == client_id) else {
            refuse!(
                NoSubscription,
                "client {} is not a member of group {}; send a heartbeat first",
                quoted(client_id),
                quoted(group)
            );
        };
        let (place, count) = (place as u32, members.len() as u32);
        // The first members take one more each, as when the clients divide for themselves.
        let first_of = |place: u32| place * (queues / count) + place.min(queues % count);
        Ok(Assignment::Pull(match strategy {
            "AVG" => (first_of(place)..first_of(place + 1)).collect(),
            "AVG_BY_CIRCLE" => (place..queues).step_by(count as usize).collect(),
            _ => refuse!(
                BadArgument,
                "the broker cannot divide queues by {}; use AVG or AVG_BY_CIRCLE",
                quoted(strategy)
            ),
        }))
    }
}
