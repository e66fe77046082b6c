//! A broker with its store, driven by hand as the server's threads would drive it.

use std::sync::Arc;

use apogee_broker::{
    Asker, Broker, Burial, ConnectionId, Consumer, Destination, Detour, Draft, Errand, Event, Filter, Found,
    Losses, Pop, Popped, Pull, Pulled, Reading, Refusal, Role, SendBack, Sent, Settings, Stop, Submission,
    Verdicts,
};
use apogee_store::disk::MemoryDisk;
use apogee_store::message::{Message, properties};
use apogee_store::{
    Batch, Checkpoints, EntryIndex, EntryKind, Log, LogOptions, Millis, Origin, Position, QueueOffset,
    Record, Replayed, Segments, Span, StoreId, Wait,
};

pub const CLIENT: ConnectionId = ConnectionId(1);

pub struct Rig {
    pub broker: Broker,
    pub now: Millis,
    pub settings: Arc<Settings>,
    pub log: Log,
    disk: Arc<MemoryDisk>,
    pub checkpoints: Checkpoints,
}

/// A message as a consumer got it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Received {
    pub body: String,
    pub position: Position,
    pub place: (u32, QueueOffset),
    pub reconsume_times: u32,
    pub properties: String,
}

impl Received {
    pub fn property(&self, name: &str) -> Option<&str> {
        properties::get(&self.properties, name)
    }
}

pub fn to(topic: &str, queue: u32) -> Destination<'_> {
    Destination {
        connection: CLIENT,
        topic,
        queue: Some(queue),
        queues_if_new: None,
        asker: Asker::Patient,
        max_retries: None,
    }
}

pub fn reading(topic: &str) -> Reading {
    Reading {
        connection: CLIENT,
        asker: Asker::Patient,
        group: "g".into(),
        topic: topic.into(),
        max_messages: 1000,
        max_bytes: usize::MAX,
        filter: Some(Filter::All),
        verdicts: None,
    }
}

pub fn pull(topic: &str, queue: u32, offset: u64) -> Pull {
    Pull { reading: reading(topic), queue, offset: Some(QueueOffset(offset)), commit: None }
}

/// From the start of queue 0.
pub fn pull_with(reading: Reading) -> Pull {
    Pull { reading, ..pull("", 0, 0) }
}

pub fn consumer(client_id: &str, role: Role, topic: &str, tags: &str) -> Consumer {
    Consumer {
        client_id: client_id.into(),
        entrance: 0,
        role,
        filters: [(topic.into(), Filter::parse("TAG", tags).unwrap())].into(),
    }
}

impl Rig {
    pub fn new() -> Self {
        Self::with(Settings::default())
    }

    pub fn with(settings: Settings) -> Self {
        Self::open(MemoryDisk::default(), Arc::new(settings), Millis(1_700_000_000_000))
    }

    fn open(disk: MemoryDisk, settings: Arc<Settings>, now: Millis) -> Self {
        let disk = Arc::new(disk);
        let store = StoreId::establish(&*disk).unwrap();
        let segments = Segments::open(disk.clone(), store).unwrap();
        let (checkpoints, latest) = Checkpoints::open(disk.clone(), segments.clone()).unwrap();
        let from = latest.replay_from();
        let mut broker = Broker::restore(settings.clone(), latest).unwrap();
        let options = LogOptions { tail_bytes: 4096, ..LogOptions::default() };
        let replay = |replayed: Replayed| Ok::<_, Box<dyn std::error::Error>>(broker.replay(replayed)?);
        let log = Log::open(segments, options, from, replay).unwrap();
        assert_eq!(broker.finish_rebuild(), Losses::default());
        broker.start(now);
        Self { broker, now, settings, log, disk, checkpoints }
    }

    /// Whatever is not committed is lost.
    pub fn cut_power(&mut self) {
        *self = Self::open(self.disk.after_power_cut(0), self.settings.clone(), self.now);
    }

    pub fn commit(&mut self) {
        let mut batch = Batch::default();
        self.broker.close_batch(&mut batch);
        self.write(batch);
    }

    pub fn checkpoint(&mut self) {
        self.checkpoint_during(|_| ());
    }

    /// `request` comes while the checkpoint's entry is being written.
    pub fn checkpoint_during(&mut self, request: impl FnOnce(&mut Self)) {
        let mut batch = Batch::default();
        self.broker.close_batch(&mut batch);
        let catalog = self.broker.snapshot_catalog();
        request(self);
        self.write(batch);
        let mut snapshot = self.broker.snapshot(catalog, self.log.end(), self.now);
        self.checkpoints.save(&mut snapshot).unwrap();
        self.broker.snapshot_saved(&snapshot);
    }

    /// Moves the clock, and applies retention.
    pub fn sweep(&mut self, after_ms: u64) {
        self.pass(after_ms);
        self.checkpoint();
        let mut expiry = self.broker.plan_expiry(self.now);
        expiry.walk(|queue, offset, most| self.checkpoints.entries(queue, offset, most)).unwrap();
        self.broker.expire(expiry, self.now);
        self.commit();
    }

    fn write(&mut self, mut batch: Batch) {
        let entry = self.log.append(EntryKind::Batch, Origin::default(), &mut batch).unwrap().entry;
        self.log.syncer().sync(entry.end().position).unwrap();
        self.broker.apply(&entry);
    }

    /// Moves the clock, and commits what that brings about.
    pub fn pass(&mut self, ms: u64) {
        self.now = self.now + ms;
        self.tick();
        if self.broker.has_staged() {
            self.commit();
        }
    }

    pub fn tick(&mut self) {
        while self.broker.next_deadline().is_some_and(|deadline| deadline <= self.now) {
            for errand in self.broker.tick(self.now) {
                match errand {
                    Errand::Release(hold) => self
                        .with_record(hold.position, |broker, record, now| broker.release(hold, record, now)),
                    Errand::Unshelve(shelf) => {
                        self.broker.unshelve(shelf, &self.checkpoints.shelf(shelf).unwrap())
                    }
                    Errand::Bury(burial) => self.bury(&burial),
                    Errand::Review(_) => unreachable!("the rig leads"),
                }
            }
        }
    }

    pub fn with_record<T>(
        &mut self,
        position: Position,
        act: impl FnOnce(&mut Broker, Option<Record>, Millis) -> T,
    ) -> T {
        act(&mut self.broker, self.log.reader().record(position, &mut Vec::new()).unwrap(), self.now)
    }

    fn bury(&mut self, burial: &Burial) {
        self.with_record(burial.position, |broker, record, now| broker.bury(burial, record.unwrap(), now))
            .unwrap();
    }

    /// Gives the verdicts, if the detour was for some.
    fn take_detour(&mut self, detour: Detour) -> Result<Option<Verdicts>, Refusal> {
        match detour {
            Detour::Refused(refusal) => return Err(refusal),
            Detour::LoadPage(miss) => self.checkpoints.load_page(miss).unwrap(),
            Detour::Bury(burials) => burials.iter().for_each(|burial| self.bury(burial)),
            Detour::Judge(mut inquiry) => loop {
                let messages = self.load(&inquiry.next_spans());
                if messages.is_empty() {
                    return Ok(Some(inquiry.verdicts));
                }
                for message in messages {
                    inquiry.show(&message.properties);
                }
            },
        }
        Ok(None)
    }

    pub fn pop(&mut self, mut pop: Pop) -> Result<Popped, Refusal> {
        loop {
            match self.broker.pop(&mut pop, self.now) {
                Ok(popped) => break Ok(popped),
                Err(detour) => pop.reading.verdicts = self.take_detour(detour)?.or(pop.reading.verdicts),
            }
        }
    }

    pub fn events(&mut self) -> Vec<Event> {
        self.broker.take_events().collect()
    }

    pub fn draft<'a>(
        &self,
        body: &'a [u8],
        pairs: &[(&str, &str)],
        reconsume_times: u32,
    ) -> Result<Draft<'a>, Refusal> {
        let mut text = String::new();
        pairs.iter().for_each(|(name, value)| properties::push(&mut text, name, value));
        let host = "127.0.0.1:10911".parse().unwrap();
        let submission = Submission {
            body,
            properties: &text,
            flag: 0,
            sys_flag: 0,
            born_at: self.now,
            born_host: host,
            store_host: host,
            reconsume_times,
        };
        Draft::new(submission, &self.settings, self.now)
    }

    pub fn stage(&mut self, to: Destination, body: &str, pairs: &[(&str, &str)]) -> Result<Sent, Refusal> {
        let draft = self.draft(body.as_bytes(), pairs, 0)?;
        self.broker.send(to, &mut [draft], self.now)
    }

    /// Commits a message to queue 0, and gives its position.
    pub fn place(&mut self, topic: &str, body: &str, pairs: &[(&str, &str)]) -> Position {
        self.send(topic, body, pairs);
        let entry = self.log.reader().entry(EntryIndex(self.log.end().index.0 - 1)).unwrap();
        entry.records().last().unwrap().span.position
    }

    /// Commits a message to queue 0.
    pub fn send(&mut self, topic: &str, body: &str, pairs: &[(&str, &str)]) -> Sent {
        let sent = self.stage(to(topic, 0), body, pairs).unwrap();
        self.commit();
        sent
    }

    pub fn join(&mut self, group: &str, role: Role, topic: &str) {
        self.broker.heartbeat(CLIENT, group, consumer("client", role, topic, "*"), self.now).unwrap();
    }

    pub fn ask<T>(
        &mut self,
        mut request: impl FnMut(&mut Broker, Millis) -> Result<T, Stop>,
    ) -> Result<T, Refusal> {
        loop {
            match request(&mut self.broker, self.now) {
                Ok(answer) => return Ok(answer),
                Err(Stop::Refused(refusal)) => return Err(refusal),
                Err(Stop::Cold(miss)) => self.checkpoints.load_page(miss).unwrap(),
            }
        }
    }

    pub fn pull(&mut self, mut pull: Pull) -> Result<Pulled, Refusal> {
        loop {
            match self.broker.pull(&mut pull, self.now) {
                Ok(pulled) => break Ok(pulled),
                Err(detour) => pull.reading.verdicts = self.take_detour(detour)?.or(pull.reading.verdicts),
            }
        }
    }

    pub fn receive(&mut self, pull: Pull) -> Vec<Received> {
        let Ok(Pulled { found: Found::Messages(spans), .. }) = self.pull(pull) else { return Vec::new() };
        self.load(&spans)
    }

    pub fn load(&self, spans: &[Span]) -> Vec<Received> {
        let mut bytes = Vec::new();
        self.log.reader().visit(spans, Wait::Allowed, |message| bytes.extend_from_slice(message)).unwrap();
        let mut rest = &bytes[..];
        let received = |message: Message| Received {
            body: String::from_utf8_lossy(message.body.bytes()).into(),
            position: Position(message.position),
            place: (message.queue, QueueOffset(message.queue_offset)),
            reconsume_times: message.reconsume_times,
            properties: message.properties.into(),
        };
        spans.iter().map(|_| received(Message::split(&mut rest).unwrap())).collect()
    }

    /// All of queue 0.
    pub fn read(&mut self, topic: &str) -> Vec<Received> {
        self.receive(pull(topic, 0, 0))
    }

    pub fn bodies(&mut self, pull: Pull) -> Vec<String> {
        self.receive(pull).into_iter().map(|message| message.body).collect()
    }

    pub fn send_back(
        &mut self,
        position: Position,
        delay_level: i32,
        max_retries: Option<u32>,
    ) -> Result<(), Refusal> {
        let mut buffer = Vec::new();
        let found = self.log.reader().record(position, &mut buffer).unwrap();
        let request = SendBack { connection: CLIENT, group: "g", position, delay_level, max_retries };
        self.ask(|broker, now| broker.send_back(request, found, now))?;
        self.commit();
        Ok(())
    }
}
