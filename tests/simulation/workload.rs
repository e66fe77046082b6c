//! The requests. Each tells the model what may happen when it is made, and what must once it is answered.

use apogee_broker::{
    Asker, ConnectionId, Decision, Destination, Draft, GroupConfig, Handle, Pop, Reason, Retention, SendBack,
    Submission, TopicConfig,
};
use apogee_store::message::properties;
use apogee_store::{Hold, Millis, Position, QueueOffset, StoreError};

use crate::model::{
    DAY_MS, MOST_POPS, Promise, QUEUES, REFUSED, RETRIES, Stored, TIMED_OUT, TOPICS, Topic, Transaction,
};
use crate::node::{Outcome, Simulation};
use crate::reading::{answer, body, load, reading, with_detours};

const LONGEST_DELAY_MS: u64 = 30 * DAY_MS;
const PRODUCERS: &str = "producers";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Direct,
    Timer(Millis),
    Half,
}

impl Simulation {
    pub fn request(&mut self) -> Outcome {
        let (name, queue) = (self.random.choice(TOPICS).unwrap(), self.random.u32(..QUEUES));
        // Clients leave a topic alone while it is being changed.
        let Some(retention) = self.model.topic(name).retention.certain() else { return Ok(()) };
        if retention.is_none() {
            self.put_topic(name);
            return Ok(());
        }
        match self.random.u32(..10_000) {
            0..3500 => self.send(name, queue, Kind::Direct, 1),
            3500..3900 => self.send(name, queue, Kind::Direct, 5),
            3900..3920 => self.send(name, queue, Kind::Direct, 400),
            3920..4999 => self.send_timer(name, queue),
            // Enough to put some on shelves.
            4999 if self.random.u8(..4) == 0 => (0..9500).for_each(|_| self.send_timer(name, queue)),
            4999..5700 => self.send(name, queue, Kind::Half, 1),
            5700..6500 => return self.decide_any(name),
            6500..6800 => return self.recall(name),
            6800..7700 => self.commit_offset(name, queue),
            7700..8700 => return self.pop(name, 0.7).map(drop),
            8700..9300 => return self.send_back(name, queue),
            9300..9600 => return self.look_up(name, queue),
            9600..9700 => return self.audit_existing(),
            9700..9900 => self.put_topic(name),
            _ => self.delete_topic(name),
        }
        Ok(())
    }

    fn audit_existing(&mut self) -> Outcome {
        let is_settled = TOPICS.iter().all(|name| self.model.topics[name].retention.certain().is_some());
        self.audit(is_settled)
    }

    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn put_topic(&mut self, name: &'static str) {
        let retention = Retention {
            age_ms: self.random.choice([None, None, Some(20_000), Some(DAY_MS), Some(u64::MAX)]).unwrap(),
            bytes: self.random.choice([None, None, None, Some(5000), Some(40_000)]).unwrap(),
        };
        let config = TopicConfig { retention, ..TopicConfig::with_queues(QUEUES) };
        self.engine().lock().put_topic(name, config, self.now()).unwrap();
        let request = self.next_id();
        self.model.topic(name).retention.write(request, Some(retention));
        self.on_answer(move |model, _| model.topic(name).retention.acknowledge(request));
    }

    fn delete_topic(&mut self, name: &'static str) {
        self.engine().lock().delete_topic(name, self.now());
        let request = self.next_id();
        self.model.topic(name).retention.write(request, None);
        self.on_answer(move |model, _| *model.topic(name) = Topic::default());
    }

    pub fn delete_topics(&mut self) {
        TOPICS.into_iter().for_each(|name| self.delete_topic(name));
    }

    fn send_timer(&mut self, name: &'static str, queue: u32) {
        let longest = self.random.choice([1000, 60_000, 3_600_000, LONGEST_DELAY_MS]).unwrap();
        let due = self.now() + self.random.u64(1..longest);
        self.send(name, queue, Kind::Timer(due), 1);
    }

    fn send(&mut self, name: &'static str, queue: u32, kind: Kind, count: usize) {
        let (engine, now, host) = (self.engine(), self.now(), "127.0.0.1:1".parse().unwrap());
        let most_words = if count > 100 { 1 } else { self.random.choice([2, 2, 40, 200, 1000]).unwrap() };
        let ids: Vec<_> = (0..count).map(|_| self.next_id()).collect();
        let bodies: Vec<_> = ids.iter().map(|&id| body(id, self.random.usize(1..=most_words))).collect();
        let draft = |(id, body): (&u64, _)| {
            let mut text = String::new();
            properties::push(&mut text, properties::KEYS, &id.to_string());
            match kind {
                Kind::Direct => {}
                Kind::Timer(due) => {
                    properties::push(&mut text, properties::TIMER_DELIVER_AT_MS, &due.to_string())
                }
                Kind::Half => [(properties::HALF_MESSAGE, "true"), (properties::PRODUCER_GROUP, PRODUCERS)]
                    .into_iter()
                    .for_each(|(name, value)| properties::push(&mut text, name, value)),
            }
            let (flag, sys_flag, reconsume_times) = Default::default();
            let (properties, born_at, born_host, store_host) = (&*text, now, host, host);
            let submission = Submission {
                body,
                properties,
                flag,
                sys_flag,
                born_at,
                born_host,
                store_host,
                reconsume_times,
            };
            Draft::new(submission, &engine.settings, now).unwrap()
        };
        let mut drafts: Vec<_> = ids.iter().zip(bodies.iter().map(Vec::as_slice)).map(draft).collect();
        let (connection, asker) = (ConnectionId(1), Asker::Patient);
        let to = Destination {
            connection,
            topic: name,
            queue: Some(queue),
            queues_if_new: None,
            asker,
            max_retries: None,
        };
        let outcome = engine.lock().send(to, &mut drafts, now);
        let sent = match outcome {
            Ok(sent) => sent,
            Err(refusal) => {
                assert!(refusal.text.contains("disk is full"), "{refusal}");
                return self.count("sends refused", 1);
            }
        };

        self.count("messages sent", count as u64);
        for &id in &ids {
            let not_before = if let Kind::Timer(due) = kind { due } else { Millis(0) };
            let (is_direct, may_come) = (kind == Kind::Direct, kind != Kind::Half);
            *self.model.promise(name, id, 0) =
                Promise { not_before, is_direct, may_come, ..Promise::default() };
        }
        self.on_answer(move |model, ticket| {
            for ((id, offset), &position) in
                ids.into_iter().zip(sent.offset.0..).zip(ticket.unwrap().positions(&sent.slots))
            {
                model.promise(name, id, 0).must_come = kind != Kind::Half;
                let topic = model.topic(name);
                match kind {
                    Kind::Timer(due) => drop(topic.timers.insert(id, (position, due))),
                    Kind::Half => {
                        topic
                            .transactions
                            .insert(id, Transaction { position, may_be_decided: false, decision: None });
                    }
                    // A topic that is being deleted cannot be read.
                    Kind::Direct if topic.retention.possible().any(|it| it.is_none()) => {}
                    Kind::Direct => {
                        let found = topic.queues[queue as usize].messages.get(offset as usize);
                        assert_eq!(
                            found.map(|it| (it.id, it.position)),
                            Some((id, position)),
                            "an answer was wrong"
                        );
                    }
                }
            }
        });
    }

    fn decide_any(&mut self, name: &'static str) -> Outcome {
        let Some(&id) = self.random.choice(self.model.topic(name).transactions.keys()) else { return Ok(()) };
        let decision = self.random.choice([Decision::Commit, Decision::Rollback]).unwrap();
        self.decide(name, id, decision)
    }

    fn decide(&mut self, name: &'static str, id: u64, decision: Decision) -> Outcome {
        let (engine, now, mut buffer) = (self.engine(), self.now(), Vec::new());
        let transaction = self.model.topic(name).transactions.get_mut(&id).unwrap();
        let found = engine.reader.record(transaction.position, &mut buffer)?;
        let outcome = engine.lock().end_transaction(PRODUCERS, transaction.position, decision, found, now);
        let may_be_decided = std::mem::replace(&mut transaction.may_be_decided, true);
        let stands = match outcome {
            Ok(()) => decision,
            Err(refusal) if !may_be_decided => panic!("transaction {id} is lost: {refusal}"),
            Err(refusal) if refusal.reason == Reason::NoMessage => return Ok(()),
            Err(_) if decision == Decision::Commit => Decision::Rollback,
            Err(_) => Decision::Commit,
        };
        let is_open = transaction.decision.is_none();
        self.model.promise(name, id, 0).may_come |= is_open && stands == Decision::Commit;
        self.on_answer(move |model, _| model.decided(name, id, stands));
        Ok(())
    }

    fn recall(&mut self, name: &'static str) -> Outcome {
        let (engine, mut buffer) = (self.engine(), Vec::new());
        let Some((&id, &(position, due))) = self.random.choice(&self.model.topic(name).timers) else {
            return Ok(());
        };
        let found = engine.reader.record(position, &mut buffer)?;
        let is_held = engine.is_held(found)?;
        let outcome =
            engine.lock().recall(name, Hold { due, position }, found.filter(|_| is_held), self.now());
        if outcome.is_ok() {
            self.model.promise(name, id, 0).must_come = false;
            self.on_answer(move |model, _| model.forbid(name, id, 0));
        }
        Ok(())
    }

    fn commit_offset(&mut self, name: &'static str, number: u32) {
        let (engine, now, request) = (self.engine(), self.now(), self.next_id());
        let queue = self.model.queue(name, number);
        let end = queue.messages.len() as u64;
        let offset = if self.random.bool() { end } else { self.random.u64(..=end) };
        engine.lock().commit_offset("puller", name, number, QueueOffset(offset), now).unwrap();
        queue.pulled_until.write(request, Some(offset));
        self.model.puller_seen.write(request, now);
        // Otherwise it is one-way, and is written when convenient.
        if self.random.bool() {
            engine.lock().stage_offsets();
            self.on_answer(move |model, _| {
                model.queue(name, number).pulled_until.acknowledge(request);
                model.puller_seen.acknowledge(request);
            });
        }
    }

    /// Acknowledges this share of what it gets, and gives how many that was.
    fn pop(&mut self, name: &'static str, share: f64) -> Result<usize, StoreError> {
        let (engine, now, request) = (self.engine(), self.now(), self.next_id());
        engine
            .lock()
            .put_group("popper", GroupConfig { max_retries: MOST_POPS - 1, ..GroupConfig::default() })
            .unwrap();
        let mut pop = Pop {
            reading: reading("popper", name, if share < 1.0 { self.random.usize(1..20) } else { 1000 }),
            queue: None,
            invisible_ms: 20_000,
            ordered: false,
            attempt_id: None,
            from_start: true,
            address: "popper".into(),
            round: None,
        };
        self.model.popper_seen.write(request, now);
        let popped = with_detours(&engine, || engine.lock().pop(&mut pop, now))?;
        // The leases stand even if the read fails.
        let queues = &self.model.topic(name).queues;
        let place = |position| {
            let place = |queue: u32| {
                queues[queue as usize].messages.binary_search_by_key(&position, |it| it.position)
            };
            (0..QUEUES)
                .find_map(|queue| Some((queue, place(queue).ok()? as u64)))
                .expect("a lease is on a message")
        };
        for (queue, offset) in Vec::from_iter(popped.spans.iter().map(|span| place(span.position))) {
            let id = self.model.queue(name, queue).messages[offset as usize].id;
            let pops = self.model.queue(name, queue).pops.entry(offset).or_default();
            assert!(!pops.is_acked, "{name}/{queue}/{offset} came back after its ack");
            pops.count += 1;
            self.model.promise(TIMED_OUT, id, MOST_POPS).may_come |= pops.count >= MOST_POPS;
        }

        for (queue, offset, message) in load(&engine, &popped.spans)? {
            self.model.observe(name, queue, offset, message);
            let acks = self.random.f64() < share;
            if acks {
                let handle = Handle {
                    group: "popper",
                    topic: name,
                    queue,
                    offset: QueueOffset(offset),
                    granted_at: now,
                };
                engine.lock().ack(handle).unwrap();
                self.model.queue(name, queue).pops.get_mut(&offset).unwrap().may_be_acked = true;
            }
            self.on_answer(move |model, _| {
                model.popper_seen.acknowledge(request);
                model.queue(name, queue).is_popped = true;
                model.queue(name, queue).pops.get_mut(&offset).unwrap().is_acked |= acks;
            });
        }
        Ok(popped.spans.len())
    }

    /// One that retention has not deleted.
    fn any_message(&mut self, name: &str, queue: u32) -> Option<Stored> {
        let queue = self.model.queue(name, queue);
        self.random.choice(&queue.messages[queue.expired_until as usize..]).copied()
    }

    fn send_back(&mut self, name: &'static str, queue: u32) -> Outcome {
        let (name, queue) = if self.random.u8(..4) == 0 { (RETRIES, 0) } else { (name, queue) };
        let Some(Stored { id, attempt, position, .. }) = self.any_message(name, queue) else { return Ok(()) };
        if !self.model.sent_back.insert((id, attempt)) {
            return Ok(());
        }
        let (engine, now, mut buffer) = (self.engine(), self.now(), Vec::new());
        let (delay_level, to) = if self.random.u8(..4) == 0 { (-1, REFUSED) } else { (0, RETRIES) };
        let request = SendBack {
            connection: ConnectionId(1),
            group: "puller",
            position,
            delay_level,
            max_retries: None,
        };
        let found = engine.reader.record(position, &mut buffer)?;
        let outcome = answer(engine.ask_cold(|broker| broker.send_back(request, found, now)))?;
        outcome.unwrap_or_else(|| panic!("message {id} of {name} cannot be sent back"));
        self.model.promise(to, id, attempt + 1).may_come = true;
        self.on_answer(move |model, _| model.promise(to, id, attempt + 1).must_come = true);
        Ok(())
    }

    fn look_up(&mut self, name: &'static str, queue: u32) -> Outcome {
        let (engine, stored) = (self.engine(), self.engine().lock().queue_offsets(name, queue));
        let Some((offset, &message)) =
            self.random.choice(self.model.queue(name, queue).messages.iter().enumerate())
        else {
            return Ok(());
        };
        let search =
            engine.lock().key_search(name, &message.id.to_string(), Millis(0)..=Millis(u64::MAX)).unwrap();
        let mut by_key = Vec::new();
        engine.find(&search, Position(u64::MAX), |found| {
            by_key.push(Position(found.position));
            true
        })?;
        let by_position =
            answer(engine.message(message.position, &mut Vec::new()).map(|it| Position(it.position)))?;
        let expected = stored.contains(&QueueOffset(offset as u64)).then_some(message.position);
        assert_eq!(
            (by_key, by_position),
            (Vec::from_iter(expected), expected),
            "a lookup of {message:?} is wrong"
        );
        Ok(())
    }

    /// Sends again, decides every transaction, lets every timer fire, and pops all that is left.
    pub fn finish_work(&mut self) -> Outcome {
        assert!(!self.engine().lock().disk_is_full(), "sends did not resume");
        let names =
            TOPICS.into_iter().filter(|name| self.model.topics[name].retention.certain() != Some(None));
        let names = Vec::from_iter(names);
        for &name in &names {
            let ids = Vec::from_iter(self.model.topic(name).transactions.keys().copied());
            ids.into_iter().try_for_each(|id| self.decide(name, id, Decision::Commit))?;
        }
        // Halves whose answer was lost are known only to the broker.
        let engine = self.engine();
        self.pass_beyond_latest(LONGEST_DELAY_MS);
        self.settle()?;
        let undecided: Vec<_> = engine.lock().undecided_transactions().collect();
        for position in undecided {
            let mut buffer = Vec::new();
            let found = engine.reader.record(position, &mut buffer)?;
            engine
                .lock()
                .end_transaction(PRODUCERS, position, Decision::Rollback, found, self.now())
                .unwrap();
        }

        for &name in &names {
            while self.pop(name, 1.0)? > 0 {}
            self.settle()?;
            for (number, queue) in self.model.topics[name].queues.iter().enumerate() {
                let is_done = |&(offset, message): &(usize, &Stored)| {
                    let buried = self.model.topics[TIMED_OUT].promises.get(&(message.id, MOST_POPS));
                    queue.pops.get(&(offset as u64)).is_some_and(|it| it.may_be_acked)
                        || buried.is_some_and(|it| it.has_come)
                };
                let unread = queue
                    .messages
                    .iter()
                    .enumerate()
                    .skip(queue.expired_until as usize)
                    .find(|it| !is_done(it));
                assert!(unread.is_none(), "the popper never got {unread:?} of {name}/{number}");
            }
        }
        self.audit(true)
    }
}
