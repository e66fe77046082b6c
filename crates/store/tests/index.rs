//! The queue index across checkpoints and restarts.

use std::sync::Arc;

use apogee_store::disk::{Access, MemoryDisk};
use apogee_store::{
    Checkpoint, Checkpoints, Disk, EntryIndex, IndexEntry, KeyHash, LogPoint, Millis, PageMiss, Position,
    QueueIndex, QueueKey, QueueOffset, RecentKeys, Snapshot, Span, StoreId, TopicId,
};

const QUEUE: QueueKey = QueueKey { topic: TopicId(1), queue: 2 };
const POINT: LogPoint = LogPoint { position: Position(900), index: EntryIndex(9) };

fn open(disk: &Arc<MemoryDisk>) -> (Checkpoints, Checkpoint) {
    let opened = Checkpoints::open(disk.clone(), StoreId::establish(&**disk).unwrap()).unwrap();
    disk.sync_directory().unwrap();
    opened
}

/// Two messages are stored in each tenth of a second.
fn entry(offset: u64) -> IndexEntry {
    IndexEntry::new(
        Span { position: Position(offset * 7), length: 7 },
        Millis(offset / 2 * 100),
        offset as u32,
    )
}

fn grow(index: &mut QueueIndex, count: u64) {
    let end = index.offsets(QUEUE).end.0;
    (end..end + count).for_each(|offset| index.push(QUEUE, QueueOffset(offset), entry(offset)));
}

fn loading<T>(checkpoints: &Checkpoints, ask: impl Fn() -> Result<T, PageMiss>) -> T {
    loop {
        match ask() {
            Ok(answer) => return answer,
            Err(miss) => checkpoints.load_page(miss).unwrap(),
        }
    }
}

fn assert_complete(checkpoints: &Checkpoints, index: &QueueIndex, end: u64) {
    assert_eq!(index.offsets(QUEUE), QueueOffset(0)..QueueOffset(end));
    for offset in 0..=end {
        let found = loading(checkpoints, || Ok(index.entries(QUEUE, QueueOffset(offset))?.first().copied()));
        assert_eq!(found, (offset < end).then(|| entry(offset)));
    }
    for (time, offset) in [(0, 0), (1, 2), (100, 2), (u64::MAX, end)] {
        assert_eq!(loading(checkpoints, || index.offset_at(QUEUE, Millis(time))), QueueOffset(offset));
    }
}

#[test]
fn every_entry_is_found_in_memory_on_disk_and_after_a_power_cut() {
    let disk = Arc::new(MemoryDisk::default());
    let (checkpoints, Checkpoint { mut index, state, .. }) = open(&disk);
    assert_eq!(state, None);
    let mut end = 0;
    for count in [5, 0, 700, 1, 2000] {
        grow(&mut index, count);
        let snapshot = Snapshot { state: b"state".into(), index: index.snapshot(), ..Snapshot::default() };
        grow(&mut index, 3);
        checkpoints.save(POINT, &snapshot).unwrap();
        index.release(&snapshot.index);
        end += count + 3;
        assert_complete(&checkpoints, &index, end);
    }

    let (checkpoints, restored) = open(&Arc::new(disk.after_power_cut(1)));
    assert_eq!((restored.point, restored.state.as_deref()), (POINT, Some(&b"state"[..])));
    assert_complete(&checkpoints, &restored.index, end - 3);
}

#[test]
fn a_checkpoint_file_that_will_not_open_is_replaced() {
    let disk = Arc::new(MemoryDisk::default());
    let (checkpoints, _) = open(&disk);
    checkpoints.save(POINT, &Snapshot { state: b"state".into(), ..Snapshot::default() }).unwrap();
    drop(checkpoints);
    disk.open("checkpoint.redb", Access::Existing).unwrap().write_at(&[0xFF; 512], 0).unwrap();
    let (_, latest) = open(&disk);
    assert_eq!((latest.point, latest.state), (LogPoint::default(), None));
}

#[test]
fn every_key_is_found_as_runs_are_merged() {
    let (checkpoints, _) = open(&Arc::new(MemoryDisk::default()));
    let hash = |number: u64| KeyHash::new(TopicId(1), &(number % 1000).to_le_bytes());
    let (mut recent, mut end) = (RecentKeys::default(), 0);
    for count in [1, 1, 0, 3000, 10, 10, 2500, 1] {
        (end..end + count).for_each(|number| recent.push(hash(number), Position(number), Millis(number)));
        end += count;
        let snapshot = Snapshot { keys: recent.clone(), ..Snapshot::default() };
        checkpoints.save(POINT, &snapshot).unwrap();
        recent.release(&snapshot.keys);
    }
    for key in (0..1000).step_by(7) {
        let mut found = checkpoints.find_key(hash(key), &(Millis(0)..=Millis(end))).unwrap();
        found.sort();
        assert_eq!(found, (key..end).step_by(1000).map(Position).collect::<Vec<_>>());
        assert!(
            checkpoints.find_key(hash(key), &(Millis(key)..=Millis(key))).unwrap().contains(&Position(key))
        );
        assert_eq!(recent.find(hash(key)), []);
    }
    assert_eq!(checkpoints.find_key(hash(1), &(Millis(end)..=Millis(end + 1))).unwrap(), []);
}
