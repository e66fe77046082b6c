//! The way from each request code to its handler. Sends go in runs, through [`super::send`].

use std::pin::Pin;

use apogee_wire::code::request;

use super::polls::Poll;
use super::reply::{Answer, Failure, Reply};
use super::session::ColdWork;
use super::{
    Link, Request, admin, consumers, lookup, pop, pull, queues, recall, request_reply, transactions,
};

pub enum Handling {
    Done(Reply),
    /// It may wait for messages.
    Poll(Box<Poll>),
    /// It may wait for the disk.
    Cold(ColdWork<Answer>),
    /// Likewise, and its answer may be large.
    Bulky(ColdWork<Answer>),
    /// It waits for another client.
    Relayed(Pin<Box<dyn Future<Output = Answer> + Send>>),
}

pub fn dispatch(link: &Link, request: &Request) -> Result<Handling, Failure> {
    use Handling::{Bulky, Cold, Done, Poll, Relayed};
    Ok(match request.header.code {
        request::END_TRANSACTION => match transactions::end(request)? {
            (position, work) if link.engine().reader.is_in_memory(position) => Done(work(link)?),
            (_, work) => Cold(work),
        },
        request::RECALL => Cold(recall::recall(request)?),
        request::SEND_REPLY | request::SEND_REPLY_COMPACT => {
            Relayed(Box::pin(request_reply::relay(link, request)?))
        }

        request::HEARTBEAT => Done(consumers::heartbeat(link, request)?),
        request::UNREGISTER => Done(consumers::unregister(link, request)?),
        request::GROUP_MEMBERS => Done(consumers::members(link, request)?),
        request::CHECK_SUBSCRIPTION => Done(consumers::check_subscription(request)?),
        request::LOCK_QUEUES => Done(queues::lock(link, request)?),
        request::UNLOCK_QUEUES => Done(queues::unlock(link, request)?),
        request::ASSIGNMENT => Done(queues::assignment(link, request)?),

        request::PULL | request::LITE_PULL => Poll(pull::parse(link, request)?.into()),
        request::QUERY_GROUP_OFFSET => Done(consumers::group_offset(link, request)?),
        request::COMMIT_GROUP_OFFSET => Done(consumers::commit_offset(link, request)?),
        request::SEND_BACK => Cold(consumers::send_back(request)?),

        request::POP => Poll(pop::parse(link, request)?.into()),
        request::ACK => Done(pop::ack(link, request)?),
        request::BATCH_ACK => Done(pop::ack_batch(link, request)?),
        request::CHANGE_INVISIBLE_TIME => Done(pop::change_invisible_time(link, request)?),

        request::MIN_OFFSET => Done(lookup::queue_offset(link, request, |offsets| offsets.start)?),
        request::MAX_OFFSET => Done(lookup::queue_offset(link, request, |offsets| offsets.end)?),
        request::OFFSET_AT_TIME => Cold(lookup::offset_at_time(request)?),
        request::FIND_BY_KEY => Bulky(lookup::by_key(request)?),
        request::VIEW_MESSAGE => Bulky(lookup::message(request)?),

        request::PUT_TOPIC => Done(admin::put_topic(link, request)?),
        request::DELETE_TOPIC => Done(admin::delete_topic(link, request)?),
        request::PUT_GROUP => Done(admin::put_group(link, request)?),
        request::SET_CONSUME_MODE => Done(queues::set_consume_mode(link, request)?),
        request::RESET_OFFSETS => Cold(admin::reset_offsets(request)?),
        request::GROUPS_OF_TOPIC => Done(admin::groups_of_topic(link, request)?),
        request::RUNTIME_INFO => Done(admin::runtime_info(link)?),
        code => return Err(Failure::unsupported(code, "broker")),
    })
}
