//! Creating groups, and remembering what they subscribe to.

use std::collections::BTreeMap;
use std::sync::Arc;

use apogee_store::Millis;

use crate::catalog::{Fact, Subscription, Topic};
use crate::error::refuse;
use crate::{Broker, Filter, GroupConfig, Refusal, Role, limits, names};

impl Broker {
    pub fn put_group(&mut self, name: &str, config: GroupConfig) -> Result<(), Refusal> {
        names::check_group(name)?;
        match self.catalog.groups.get(name) {
            Some(group) if group.config == config => return Ok(()),
            None if self.catalog.groups.len() >= limits::GROUPS => {
                refuse!(Full, "this broker has its limit of {} groups; put {name} on another", limits::GROUPS)
            }
            None => self.check_state_room(0)?,
            Some(_) => {}
        }
        self.decide(Fact::Group { name: name.into(), config });
        self.review_leases(&name.into());
        Ok(())
    }

    /// Whether the group exists or would be created by its first use.
    pub(crate) fn admits_group(&self, name: &str) -> Result<(), Refusal> {
        names::check_group(name)?;
        if !(self.settings.auto_create_groups
            || name == names::TOOLS_GROUP
            || self.catalog.groups.contains_key(name))
        {
            refuse!(
                NoGroup,
                "group {name} does not exist and autoCreateSubscriptionGroup is off; \
                 run `mqadmin updateSubGroup -c {} -g '{name}'`",
                self.settings.cluster
            );
        }
        Ok(())
    }

    /// The group's settings. The group is created if this is its first use.
    pub(crate) fn use_group(&mut self, name: &str) -> Result<GroupConfig, Refusal> {
        if let Some(group) = self.catalog.groups.get(name) {
            return Ok(group.config);
        }
        self.admits_group(name)?;
        self.put_group(name, GroupConfig::default())?;
        Ok(GroupConfig::default())
    }

    /// Records a subscription if it is new or different. Pulls often carry no filter, and after a
    /// restart they arrive before any heartbeat does.
    pub(crate) fn subscribe(
        &mut self,
        group: &Arc<str>,
        topic: &Arc<str>,
        filter: &Filter,
        role: Role,
        now: Millis,
    ) -> Result<(), Refusal> {
        let subscriptions = &self.catalog.groups[group].subscriptions;
        let contested = subscriptions.get(topic).is_some_and(|known| known.contested);
        let last_starts = match subscriptions.get(topic) {
            Some(known) if known.filter == *filter && known.role == role => return Ok(()),
            Some(known) => known.last_starts.clone(),
            None if subscriptions.len() >= limits::TOPICS_PER_GROUP => {
                refuse!(
                    Full,
                    "group {group} has its limit of {} topics; use another group",
                    limits::TOPICS_PER_GROUP
                )
            }
            None => {
                self.check_state_room(0)?;
                if let Some(&unread @ Topic { first_subscribed_at: None, .. }) =
                    self.catalog.topics.get(topic)
                {
                    let topic = Fact::Topic {
                        name: topic.clone(),
                        topic: Topic { first_subscribed_at: Some(now), ..unread },
                    };
                    self.decide(topic);
                }
                self.last_starts(topic, now)
            }
        };
        let subscription = Subscription { filter: filter.clone(), contested, role, last_starts };
        self.decide(Fact::Subscription { group: group.clone(), topic: topic.clone(), subscription });
        Ok(())
    }

    /// Makes the stored subscriptions those of the members that are here now, not of one that has left.
    pub(crate) fn align_subscriptions(&mut self, group: &Arc<str>) {
        let Some(roster) =
            self.members.roster(group).filter(|_| !self.stopping && !self.awaits_members(group))
        else {
            return;
        };
        let mut current = BTreeMap::new();
        for (topic, filter) in roster.members.values().flat_map(|member| &member.consumer.filters) {
            let (first, contested) = current.entry(topic).or_insert((filter, false));
            *contested |= *first != filter;
        }
        let changes = current.into_iter().filter_map(|(topic, (filter, contested))| {
            let stored = self
                .catalog
                .subscription(group, topic)
                .filter(|it| (&it.filter, it.contested) != (filter, contested))?;
            let subscription = Subscription { filter: filter.clone(), contested, ..stored.clone() };
            Some(Fact::Subscription { group: group.clone(), topic: topic.clone(), subscription })
        });
        for fact in changes.collect::<Vec<_>>() {
            self.decide(fact);
        }
    }

    /// The groups that subscribe to the topic or have an offset in it, sorted.
    pub fn groups_of_topic(&self, topic: &str) -> Vec<String> {
        let id = self.catalog.topics.get(topic).map(|topic| topic.id);
        let mut names: Vec<_> = (self.catalog.groups.iter())
            .filter(|(_, group)| {
                group.subscriptions.contains_key(topic)
                    || group.offsets.keys().any(|queue| Some(queue.topic) == id)
            })
            .map(|(name, _)| name.to_string())
            .collect();
        names.sort_unstable();
        names
    }
}
