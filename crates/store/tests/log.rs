//! The log against a list of entries, through power cuts and damage.

use std::sync::Arc;

use apogee_store::disk::{Access, Fault, MemoryDisk, OsDisk};
use apogee_store::message::{Message, Payload};
use apogee_store::{
    Batch, Content, Damage, Disk, Entry, EntryIndex, EntryKind, Envelope, Log, LogOptions, LogPoint, Millis,
    Origin, Placement, Position, Replayed, Sealed, Segments, StoreError, StoreId, TopicId, Wait,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const SMALL: LogOptions = LogOptions { segment_bytes: 20_000, tail_bytes: 8_000, direct_io: true };

fn open(disk: Arc<dyn Disk>, from: LogPoint) -> Result<(Log, Vec<Entry>), StoreError> {
    let (store, mut replayed) = (StoreId::establish(&*disk)?, Vec::new());
    let log = Log::open(Segments::open(disk, store)?, SMALL, from, |it| {
        replayed.extend(if let Replayed::Record(record) = it { Some(record.span) } else { None });
        Ok::<_, StoreError>(())
    })?;
    let entries: Vec<_> = (from.index.0..log.end().index.0)
        .map(|index| log.reader().entry(EntryIndex(index)).unwrap())
        .collect();
    assert_eq!(replayed, Vec::from_iter(entries.iter().flat_map(Entry::records).map(|record| record.span)));
    Ok((log, entries))
}

fn fresh() -> (Arc<MemoryDisk>, Log) {
    let disk = Arc::new(MemoryDisk::default());
    (disk.clone(), open(disk, LogPoint::default()).unwrap().0)
}

fn stage(batch: &mut Batch, queue: u32, body: &[u8]) {
    let host = "127.0.0.1:1".parse().unwrap();
    let message = Message {
        topic: "t",
        queue,
        queue_offset: 0,
        position: 0,
        flag: 0,
        sys_flag: 0,
        born_at_ms: 0,
        born_host: host,
        stored_at_ms: 0,
        store_host: host,
        reconsume_times: 0,
        body: Payload::new(body),
        properties: "",
    };
    batch.push_message(Envelope { topic: TopicId(1), tag_hash: 0, placement: Placement::Queued }, &message);
}

fn append(log: &mut Log, sizes: &[usize]) -> Sealed {
    let mut batch = Batch::default();
    sizes.iter().for_each(|&size| stage(&mut batch, size as u32 % 3, &vec![size as u8 | 1; size]));
    log.append(EntryKind::Batch, Origin::default(), &mut batch).unwrap()
}

fn sync(log: &Log) -> Result<(), StoreError> {
    log.syncer().sync(log.end().position)
}

fn segment_names(disk: &MemoryDisk) -> Vec<String> {
    disk.list().unwrap().into_iter().filter(|name| name.ends_with(".log")).collect()
}

fn overwrite(disk: &MemoryDisk, name: &str, offset: u64, bytes: &[u8]) {
    disk.open(name, Access::Existing).unwrap().write_at(bytes, offset).unwrap();
}

fn damage_at(disk: Arc<MemoryDisk>, from: LogPoint) -> (String, Position) {
    match open(disk, from).map(|(_, entries)| entries.len()) {
        Err(StoreError::Damaged(Damage { path, position: Some(position), .. })) => {
            (path.display().to_string(), position)
        }
        other => panic!("expected damage, got {other:?}"),
    }
}

/// Checks every way of reading `entries`.
fn assert_readable(log: &Log, entries: &[Entry]) {
    let records: Vec<_> = entries.iter().flat_map(Entry::records).collect();
    let spans: Vec<_> = records.iter().map(|record| record.span).collect();
    let mut gathered = Vec::new();
    assert!(
        log.reader().visit(&spans, Wait::Allowed, |message| gathered.extend_from_slice(message)).unwrap()
    );
    let mut rest = &gathered[..];
    for record in records {
        let Content::Message(_, message) = record.content else { panic!("only messages were written") };
        assert_eq!(message.position, record.span.position.0);
        assert_eq!(Message::split(&mut rest), Ok(message));
        assert_eq!(log.reader().record(record.span.position, &mut Vec::new()).unwrap(), Some(record));
    }
    assert!(rest.is_empty());
    assert_eq!(log.end().index.0, entries.len() as u64);
    for (index, entry) in entries.iter().enumerate().rev() {
        assert_eq!(log.reader().entry(EntryIndex(index as u64)).unwrap(), *entry);
    }
}

#[derive(Debug, Clone)]
enum Step {
    Append(Vec<usize>),
    Sync,
    Truncate(usize),
    PowerCut(u64),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => vec(0..3000usize, 0..6).prop_map(Step::Append),
        2 => Just(Step::Sync),
        1 => (0..8usize).prop_map(Step::Truncate),
        2 => any::<u64>().prop_map(Step::PowerCut),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 96, ..ProptestConfig::default() })]

    #[test]
    fn a_power_cut_keeps_a_prefix_that_includes_all_that_was_synced(steps in vec(step(), 1..50)) {
        let (mut disk, mut log) = fresh();
        let (mut model, mut synced) = (Vec::new(), 0);
        for step in steps {
            match step {
                Step::Append(sizes) => model.push(append(&mut log, &sizes).entry),
                Step::Sync => {
                    sync(&log).unwrap();
                    synced = model.len();
                }
                Step::Truncate(count) => {
                    model.truncate(model.len().saturating_sub(count));
                    synced = synced.min(model.len());
                    log.truncate(EntryIndex(model.len() as u64)).unwrap();
                }
                Step::PowerCut(seed) => {
                    disk = Arc::new(disk.after_power_cut(seed));
                    let survivors;
                    (log, survivors) = open(disk.clone(), LogPoint::default()).unwrap();
                    prop_assert!(survivors.len() >= synced && model.starts_with(&survivors));
                    (synced, model) = (survivors.len(), survivors);
                }
            }
        }
        assert_readable(&log, &model);
    }
}

#[test]
fn entries_of_any_size_survive_reopening_a_real_directory() {
    let directory = tempfile::tempdir().unwrap();
    let mut model = Vec::new();
    for sizes in [[1, 4095], [5 << 20, 7], [40_000, 0]] {
        let disk = Arc::new(OsDisk::lock(directory.path()).unwrap());
        assert!(matches!(OsDisk::lock(directory.path()), Err(StoreError::Locked(_))));
        let (mut log, entries) = open(disk, LogPoint::default()).unwrap();
        assert!(entries == model);
        model.extend(sizes.map(|size| append(&mut log, &[size]).entry));
        assert_readable(&log, &model);
    }
}

#[test]
fn messages_are_grouped_by_queue_but_never_cross_a_fact() {
    let mut batch = Batch::default();
    [(2, b"a"), (1, b"b"), (2, b"c")].iter().for_each(|&(queue, body)| stage(&mut batch, queue, body));
    batch.push_fact(b"F");
    stage(&mut batch, 0, b"d");
    let origin = Origin { term: 3, leader: 2, time: Millis(9) };
    let Sealed { entry, positions } = fresh().1.append(EntryKind::Membership, origin, &mut batch).unwrap();

    let (order, starts): (Vec<u8>, Vec<Position>) = (entry.records())
        .map(|record| match record.content {
            Content::Message(_, message) => (message.body.bytes()[0], record.span.position),
            Content::Fact(fact) => (fact[0], record.span.position),
            Content::Dropped(_) | Content::Members(_) => panic!("nothing was held"),
        })
        .unzip();
    assert_eq!(order, b"bacFd");
    assert_eq!(positions, [starts[1], starts[0], starts[2], starts[3], starts[4]]);
    assert_eq!((entry.kind(), entry.origin()), (EntryKind::Membership, origin));
    assert!(batch.is_empty());
}

#[test]
fn damage_to_synced_data_is_reported_and_not_cut() {
    for (offset, position) in [(3, 0), (100, 72), (300, 72)] {
        let (disk, mut log) = fresh();
        for _ in 0..2 {
            append(&mut log, &[500]);
            sync(&log).unwrap();
        }
        let name = segment_names(&disk).remove(0);
        overwrite(&disk, &name, offset, b"\xAA\xAB");
        assert_eq!(damage_at(disk.clone(), LogPoint::default()), (name, Position(position)));
        assert_eq!(damage_at(disk, LogPoint::default()).1, Position(position), "the evidence is still there");
    }
}

#[test]
fn a_missing_segment_is_reported() {
    for missing in 0..3 {
        let (disk, mut log) = fresh();
        let entries: Vec<_> = (0..3).map(|_| append(&mut log, &[25_000]).entry).collect();
        disk.remove(&segment_names(&disk)[missing]).unwrap();
        for from in [LogPoint::default(), log.end()] {
            assert_eq!(damage_at(disk.clone(), from).1, entries[missing].start().position);
        }
    }
}

#[test]
fn a_damaged_record_is_never_served() {
    let (disk, mut log) = fresh();
    let span = append(&mut log, &[9_000]).entry.records().next().unwrap().span;
    overwrite(&disk, &segment_names(&disk)[0], 500, b"\0");
    let gathered = log.reader().visit(&[span], Wait::Allowed, |_| panic!("it was served"));
    assert!(matches!(gathered, Err(StoreError::Damaged(damage)) if damage.position == Some(span.position)));
}

#[test]
fn only_the_start_of_a_record_is_a_record() {
    for size in [50, 9_000] {
        let (_disk, mut log) = fresh();
        let start = append(&mut log, &[size]).positions[0];
        for position in (0..400).chain([1 << 40, i64::MAX as u64, u64::MAX]).map(Position) {
            assert_eq!(log.reader().record(position, &mut Vec::new()).unwrap().is_some(), position == start);
        }
    }
}

#[test]
fn a_failed_sync_ends_all_writing() {
    let (disk, mut log) = fresh();
    append(&mut log, &[1]);
    disk.schedule(0, Fault::Error);
    assert!(matches!(sync(&log), Err(StoreError::Io { action: "sync", .. })));

    assert!(matches!(sync(&log), Err(StoreError::Poisoned)));
    let appended = log.append(EntryKind::Blank, Origin::default(), &mut Batch::default());
    assert!(matches!(appended, Err(StoreError::Poisoned)));
}

#[test]
fn a_newer_format_is_refused() {
    let (disk, _) = fresh();
    overwrite(&disk, "FORMAT", 13, b"2");
    assert!(StoreId::establish(&*disk).unwrap_err().to_string().contains("run a newer Apogee"));
}
