//! What consumers ask besides pulling: membership, offsets and send-backs.

use std::sync::Arc;

use apogee_broker::{Consumer, Filter, Reason, Refusal, Role, SendBack, StartPolicy};
use apogee_store::{Position, QueueOffset};
use apogee_wire::body::{
    ConsumerData, Heartbeat, IntegerKeys, MemberList, StartFrom, SubscriptionCheck, SubscriptionData,
};
use apogee_wire::code::response;

use super::reply::{Answer, Failure, Reply};
use super::session::ColdWork;
use super::{Link, Request};
use crate::engine::{ColdError, now};

/// One client can run many consumers. A refusal of one does not keep the others out.
pub fn heartbeat(link: &Link, request: &Request) -> Answer {
    let Heartbeat { client_id, consumers, producers } = request.json()?;
    let client_id: Arc<str> = client_id.into();
    link.engine().lock().introduce(link.id, &client_id)?;
    let mut outcome = Ok(());
    for producer in &producers {
        outcome = outcome.and(link.engine().lock().register_producer(link.id, &producer.group, now()));
    }
    for data in &consumers {
        let joined = consumer(&client_id, link.origin.entrance, data)
            .and_then(|consumer| link.engine().lock().heartbeat(link.id, &data.group, consumer, now()));
        outcome = outcome.and(joined);
    }
    outcome?;
    Ok(Reply::default())
}

fn consumer(client_id: &Arc<str>, entrance: u32, data: &ConsumerData) -> Result<Consumer, Refusal> {
    let role = match (data.broadcast, data.push, data.start_from) {
        (true, ..) => Role::Broadcast,
        (false, false, _) => Role::Pull,
        (false, true, StartFrom::First) => Role::Push(StartPolicy::First),
        (false, true, StartFrom::Last) => Role::Push(StartPolicy::Last),
        (false, true, StartFrom::Timestamp) => Role::Push(StartPolicy::Timestamp),
    };
    let filters = data.subscriptions.iter().map(|it| Ok((it.topic.as_str().into(), filter(it)?)));
    Ok(Consumer {
        client_id: client_id.clone(),
        entrance,
        role,
        filters: filters.collect::<Result<_, Refusal>>()?,
    })
}

fn filter(subscription: &SubscriptionData) -> Result<Filter, Refusal> {
    Filter::parse(&subscription.expression_type, &subscription.expression)
}

pub fn check_subscription(request: &Request) -> Answer {
    filter(&request.json::<SubscriptionCheck>()?.subscription)?;
    Ok(Reply::default())
}

pub fn unregister(link: &Link, request: &Request) -> Answer {
    let fields = &request.header.fields;
    if let Some(group) = fields.get("producerGroup") {
        link.engine().lock().unregister_producer(link.id, group);
    }
    if let Some(group) = fields.get("consumerGroup") {
        link.engine().lock().unregister(group, fields.text("clientID")?);
    }
    Ok(Reply::default())
}

pub fn members(link: &Link, request: &Request) -> Answer {
    let consumer_id_list =
        link.engine().lock().members_for(link.id, request.header.fields.text("consumerGroup")?);
    if consumer_id_list.is_empty() {
        // Given an empty list, a client drops its queues; given an error, it keeps them.
        return Err(Failure::Negative(
            response::SYSTEM_ERROR,
            "no consumer of this group is connected".into(),
        ));
    }
    Ok(Reply::json(&MemberList { consumer_id_list }, IntegerKeys::Quoted))
}

pub fn group_offset(link: &Link, request: &Request) -> Answer {
    let fields = &request.header.fields;
    let (group, topic, queue) =
        (fields.text("consumerGroup")?, fields.text("topic")?, fields.required("queueId")?);
    let offset = match fields.flag("setZeroIfNotFound") {
        Some(false) => link.engine().lock().committed_offset(group, topic, queue),
        _ => link.engine().lock().resume_offset(group, topic, queue, now()),
    };
    let none = || Failure::Negative(response::NOT_FOUND, "the group has no offset in this queue yet".into());
    Ok(Reply::default().field("offset", offset.ok_or_else(none)?))
}

pub fn commit_offset(link: &Link, request: &Request) -> Answer {
    let fields = &request.header.fields;
    let (group, topic, queue) =
        (fields.text("consumerGroup")?, fields.text("topic")?, fields.required("queueId")?);
    let offset = QueueOffset(fields.required("commitOffset")?);
    let (may_be_stranded, mut broker) = (request.overlooks_dead_connections(link), link.engine().lock());
    broker.commit_offset(group, topic, queue, offset, now())?;
    if may_be_stranded {
        broker.note_commit(link.id, group, topic, queue);
    }
    if !request.header.is_one_way() {
        broker.stage_offsets();
    }
    Ok(Reply::default())
}

pub fn send_back(request: &Request) -> Result<ColdWork<Answer>, Failure> {
    let fields = &request.header.fields;
    let group = fields.text("group")?.to_owned();
    let position = Position(fields.required("offset")?);
    let delay_level = fields.optional("delayLevel")?.unwrap_or(0);
    let max_retries = request.max_retries("maxReconsumeTimes")?;
    Ok(Box::new(move |link| {
        let (engine, mut buffer) = (link.engine(), Vec::new());
        let request = SendBack { connection: link.id, group: &group, position, delay_level, max_retries };
        let found = engine.reader.record(position, &mut buffer).map_err(ColdError::from);
        match found.and_then(|found| engine.ask_cold(|broker| broker.send_back(request, found, now()))) {
            Ok(()) => Ok(Reply::default()),
            Err(ColdError::Refused(refusal)) if refusal.reason != Reason::Full => Err(refusal.into()),
            // Go takes any answer for success and moves past the message. This could succeed later.
            Err(error) => Err(Failure::HangUp(error.to_string())),
        }
    }))
}
