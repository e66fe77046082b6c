//! Mistakes in how a group is deployed, which would otherwise cost messages in silence.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use crate::error::quoted;
use crate::members::{Member, Roster};
use crate::{Broker, ConnectionId, Filter, Role, WatchKey};

/// A finding names at most this many of anything.
const LISTED: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mistake {
    MixedFilters,
    MixedTopics,
    TwinClientId,
}

impl fmt::Display for Mistake {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::MixedFilters => "mixed-filters",
            Self::MixedTopics => "mixed-topics",
            Self::TwinClientId => "twin-client-id",
        })
    }
}

/// A warning that stands for as long as its cause does.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub mistake: Mistake,
    pub group: Arc<str>,
    /// Names the clients, the harm and the fix.
    pub text: String,
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    let items: Vec<_> = items.into_iter().collect();
    let more = items.len().checked_sub(LISTED + 1).map(|more| format!(" and {} more", more + 1));
    items[..items.len().min(LISTED)].join(", ") + &more.unwrap_or_default()
}

fn clients<'a>(members: impl IntoIterator<Item = &'a Member>) -> String {
    list(members.into_iter().map(|member| quoted(&member.consumer.client_id)).collect::<BTreeSet<_>>())
}

impl Roster {
    /// The members that divide the queues among themselves. One that only assigns itself queues has
    /// no subscriptions.
    fn sharers(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members
            .values()
            .filter(|member| member.consumer.role != Role::Broadcast && !member.consumer.filters.is_empty())
    }

    fn topics(&self) -> BTreeSet<&Arc<str>> {
        self.sharers().flat_map(|member| member.consumer.filters.keys()).collect()
    }

    fn find_rival_filters(&self) -> foldhash::HashMap<Arc<str>, Vec<Filter>> {
        let mut by_topic = foldhash::HashMap::<_, Vec<Filter>>::default();
        for (topic, filter) in self.sharers().flat_map(|member| &member.consumer.filters) {
            let filters = by_topic.entry(topic.clone()).or_default();
            if !filters.contains(filter) {
                filters.push(filter.clone());
            }
        }
        by_topic.retain(|_, filters| filters.len() > 1);
        by_topic
    }

    fn mixed_filters(&self, group: &str) -> Option<String> {
        let (topic, filters) = self.rival_filters.iter().min_by_key(|(topic, _)| *topic)?;
        let camp = |filter: &Filter| {
            let members = self.sharers().filter(|member| member.consumer.filters.get(topic) == Some(filter));
            format!("{} for {}", quoted(filter.text()), clients(members))
        };
        Some(format!(
            "its members filter topic {topic} differently ({}). A message that only another member wants goes to \
             %DLQ%{group}, or holds up its queue if consumption is ordered. Give all members one filter, or use a \
             group for each",
            list(filters.iter().map(camp))
        ))
    }

    fn mixed_topics(&self) -> Option<String> {
        let lacking = |topic: &Arc<str>| {
            Vec::from_iter(self.sharers().filter(|it| !it.consumer.filters.contains_key(topic)))
        };
        let disputed = self
            .topics()
            .into_iter()
            .map(|topic| (topic, lacking(topic)))
            .filter(|(_, members)| !members.is_empty());
        let gaps =
            list(disputed.map(|(topic, members)| format!("{topic} is not read by {}", clients(members))));
        (!gaps.is_empty()).then(|| {
            format!(
                "its members subscribe to different topics ({gaps}), so the queues that fall to them go unread. Give \
                 all members the same topics, or use a group for each"
            )
        })
    }

    /// Two connections with one id are twins only if the older has acted since the newer joined. A
    /// client that reconnected leaves a silent one behind.
    fn twins(&self) -> Option<String> {
        let mut earliest = BTreeMap::<_, &Member>::new();
        let mut members: Vec<_> = self.sharers().collect();
        members.sort_by_key(|member| member.joined);
        members.retain(|member| {
            let older = earliest.entry(member.consumer.identity()).or_insert(member);
            let is_twin = older.joined < member.joined && older.acted > member.joined;
            *older = if is_twin { older } else { member };
            is_twin
        });
        (!members.is_empty()).then(|| {
            format!(
                "several processes present the client id {}, so they read the same queues twice. Give each its own \
                 instanceName",
                clients(members)
            )
        })
    }
}

impl Broker {
    pub fn findings(&self) -> Vec<Finding> {
        self.findings.values().cloned().collect()
    }

    /// Raises and clears the group's findings, after a change to its members.
    pub(crate) fn review(&mut self, group: &Arc<str>) {
        self.align_subscriptions(group);
        self.wake(WatchKey::Change);
        let (mut texts, mut disputed) = ([None, None, None], Vec::new());
        if let Some(roster) = self.members.roster_mut(group) {
            let rivals = roster.find_rival_filters();
            disputed.extend(std::mem::replace(&mut roster.rival_filters, rivals).into_keys());
            roster.repeats_an_id = BTreeSet::from_iter(roster.sharers().map(|it| it.consumer.identity()))
                .len()
                < roster.sharers().count();
            texts = [roster.mixed_filters(group), roster.mixed_topics(), roster.twins()];
        }
        // An ordered POP that a dispute held up waits on its topic.
        for topic in Vec::from_iter(
            disputed.iter().filter_map(|name| self.catalog.topics.get(name)).map(|topic| topic.id),
        ) {
            self.wake(WatchKey::Topic(topic));
        }
        for (mistake, text) in
            [Mistake::MixedFilters, Mistake::MixedTopics, Mistake::TwinClientId].into_iter().zip(texts)
        {
            let key = (group.clone(), mistake);
            match (text, self.findings.remove(&key)) {
                (Some(text), earlier) => {
                    if earlier.is_none_or(|earlier| earlier.text != text) {
                        tracing::warn!("finding {mistake} in group {group}: {text}");
                    }
                    self.findings.insert(key, Finding { mistake, group: group.clone(), text });
                }
                (None, Some(_)) => tracing::info!("cleared {mistake} in group {group}"),
                (None, None) => {}
            }
        }
    }

    /// The member on this connection has shown that it is alive.
    pub(crate) fn note_activity(&mut self, group: &str, connection: ConnectionId) {
        let Some(roster) = self.members.roster_mut(group).filter(|roster| roster.repeats_an_id) else {
            return;
        };
        roster.sequence += 1;
        let Some(member) = roster.members.get_mut(&connection) else { return };
        member.acted = roster.sequence;
        let group = self.catalog.group_name(group);
        if !self.findings.contains_key(&(group.clone(), Mistake::TwinClientId)) {
            self.review(&group);
        }
    }
}
