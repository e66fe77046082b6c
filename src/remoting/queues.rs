//! Who reads which queue: locks for ordered consumers, and assignment by the broker.

use apogee_broker::{Assignment, names};
use apogee_wire::body::{
    self, AssignmentQuery, Assignments, ConsumeMode, IntegerKeys, LockRequest, Locked, Mode, Queue,
};

use super::reply::{Answer, Reply};
use super::{Link, Request};
use crate::engine::now;

/// Answers with the queues that the client now holds.
pub fn lock(link: &Link, request: &Request) -> Answer {
    let LockRequest { consumer_group, client_id, mq_set } = request.json()?;
    let mut queues = Vec::new();
    for queue in mq_set {
        if link.engine().lock().lock_queue(
            &consumer_group,
            &client_id,
            &queue.topic,
            queue.queue_id as u32,
            now(),
        )? {
            queues.push(queue);
        }
    }
    Ok(Reply::json(&Locked { queues }, IntegerKeys::Quoted))
}

pub fn unlock(link: &Link, request: &Request) -> Answer {
    let LockRequest { consumer_group, client_id, mq_set } = request.json()?;
    // It is looked up for each queue, so it must be short.
    names::check_group(&consumer_group)?;
    for queue in mq_set {
        link.engine().lock().unlock_queue(&consumer_group, &client_id, &queue.topic, queue.queue_id as u32);
    }
    Ok(Reply::default())
}

pub fn set_consume_mode(link: &Link, request: &Request) -> Answer {
    let ConsumeMode { topic, consumer_group, mode } = request.json()?;
    link.engine().lock().set_pop_mode(&consumer_group, &topic, mode == Mode::Pop)?;
    Ok(Reply::default())
}

pub fn assignment(link: &Link, request: &Request) -> Answer {
    let AssignmentQuery { topic, consumer_group, client_id, strategy_name, message_model } =
        request.json()?;
    let strategy = (message_model != "BROADCASTING").then_some(&*strategy_name);
    let (mode, queues) =
        match link.engine().lock().assignment(&consumer_group, &topic, &client_id, strategy)? {
            Assignment::Pull(queues) => (Mode::Pull, queues.into_iter().map(|queue| queue as i32).collect()),
            Assignment::Pop => (Mode::Pop, vec![-1]),
        };
    let broker_name = &link.engine().settings.broker;
    let assign = |queue_id| body::Assignment {
        message_queue: Queue { broker_name: broker_name.clone(), queue_id, topic: topic.clone() },
        mode,
    };
    Ok(Reply::json(
        &Assignments { message_queue_assignments: queues.into_iter().map(assign).collect() },
        IntegerKeys::Quoted,
    ))
}
