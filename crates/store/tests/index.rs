//! The queue index across checkpoints and restarts.

use std::sync::Arc;

use apogee_store::disk::{Access, MemoryDisk};
use apogee_store::{
    Checkpoint, Checkpoints, Disk, EntryIndex, IndexEntry, KeyHash, LogPoint, Millis, PageMiss, Position,
    QueueIndex, QueueKey, QueueOffset, RecentKeys, Segments, Snapshot, Span, StoreId, TopicId,
};

const QUEUE: QueueKey = QueueKey { topic: TopicId(1), queue: 2 };
const POINT: LogPoint = LogPoint { position: Position(900), index: EntryIndex(9) };

fn open(disk: &Arc<MemoryDisk>) -> (Checkpoints, Checkpoint) {
    let segments = Segments::open(disk.clone(), StoreId::establish(&**disk).unwrap()).unwrap();
    Checkpoints::open(disk.clone(), segments).unwrap()
}

fn snapshot(index: &QueueIndex, start: u64) -> Snapshot {
    let index = index.snapshot(&[(QUEUE, QueueOffset(start))].into_iter().collect(), Vec::new());
    Snapshot { point: POINT, state: b"state".into(), index, ..Snapshot::default() }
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

fn assert_complete(checkpoints: &Checkpoints, index: &QueueIndex, start: u64, end: u64) {
    assert_eq!(index.offsets(QUEUE), QueueOffset(start)..QueueOffset(end));
    for offset in 0..=end {
        let found = loading(checkpoints, || Ok(index.entries(QUEUE, QueueOffset(offset))?.first().copied()));
        assert_eq!(found, (start..end).contains(&offset).then(|| entry(offset)));
    }
    for (time, offset) in [(0, 0), (1, 2), (100, 2), (u64::MAX, end)] {
        assert_eq!(loading(checkpoints, || index.offset_at(QUEUE, Millis(time))).0, offset.max(start));
    }
    let (_, summary, _) = index.summaries().next().unwrap();
    assert_eq!(summary.bytes, (end - start) * 7);
    assert!(start == end || summary.first_stored_at == entry(start).stored_at());
}

#[test]
fn every_entry_is_found_in_memory_on_disk_and_after_a_power_cut() {
    let disk = Arc::new(MemoryDisk::default());
    let (checkpoints, Checkpoint { mut index, is_indexed, .. }) = open(&disk);
    assert!(!is_indexed);
    let mut end = 0;
    for (count, start) in [(5, 0), (0, 0), (700, 6), (1, 672), (0, 718), (2000, 1400)] {
        grow(&mut index, count);
        index.trim(QUEUE, QueueOffset(start));
        let mut snapshot = snapshot(&index, start);
        grow(&mut index, 3);
        checkpoints.save(&mut snapshot).unwrap();
        index.release(&snapshot.index);
        end += count + 3;
        assert_complete(&checkpoints, &index, start, end);
    }

    let (checkpoints, restored) = open(&Arc::new(disk.after_power_cut(1)));
    assert_eq!((restored.replay_from(), &restored.base.state[..]), (POINT, &b"state"[..]));
    assert_complete(&checkpoints, &restored.index, 1400, end - 3);
}

#[test]
fn a_page_that_retention_removes_while_it_is_wanted_is_no_damage() {
    let (checkpoints, Checkpoint { mut index, .. }) = open(&Arc::new(MemoryDisk::default()));
    grow(&mut index, 2000);
    let mut first = snapshot(&index, 0);
    checkpoints.save(&mut first).unwrap();
    index.release(&first.index);
    let miss = index.entries(QUEUE, QueueOffset(5)).err().unwrap();
    checkpoints.save(&mut snapshot(&index, 1900)).unwrap();
    checkpoints.load_page(miss).unwrap();
}

#[test]
fn a_flipped_bit_in_the_index_never_gives_a_wrong_entry() {
    let sound = Arc::new(MemoryDisk::default());
    let (checkpoints, Checkpoint { mut index, .. }) = open(&sound);
    grow(&mut index, 3000);
    checkpoints.save(&mut snapshot(&index, 0)).unwrap();
    let file = sound.open("index.redb", Access::Existing).unwrap();
    let mut bytes = vec![0; file.size().unwrap() as usize];
    file.read_at(&mut bytes, 0).unwrap();
    // The structure of a page is at its start.
    let places: Vec<_> = (0..bytes.len()).filter(|&at| at % 4100 < 128 && bytes[at] != 0).collect();

    let (mut random, mut discarded) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..300 {
        let (disk, at) = (Arc::new(sound.after_kill()), places[random.usize(..places.len())]);
        let flipped = bytes[at] ^ 1 << random.u8(..8);
        disk.open("index.redb", Access::Existing).unwrap().write_at(&[flipped], at as u64).unwrap();
        let (checkpoints, Checkpoint { is_indexed, .. }) = open(&disk);
        let read = |offset| {
            checkpoints.entries(QUEUE, QueueOffset(offset), 1).map(|it| assert_eq!(it, [entry(offset)]))
        };
        if !is_indexed || (0..3000).step_by(300).try_for_each(read).is_err() {
            discarded += 1;
            assert!(!open(&Arc::new(disk.after_kill())).1.is_indexed);
        }
    }
    assert!(discarded > 50);
}

#[test]
fn every_key_is_found_as_runs_are_merged() {
    let (checkpoints, _) = open(&Arc::new(MemoryDisk::default()));
    let hash = |number: u64| KeyHash::new(TopicId(1), &(number % 1000).to_le_bytes());
    let (mut recent, mut end) = (RecentKeys::default(), 0);
    for count in [1, 1, 0, 3000, 10, 10, 2500, 1] {
        (end..end + count).for_each(|number| recent.push(hash(number), Position(number), Millis(number)));
        end += count;
        let mut snapshot = Snapshot { keys: recent.clone(), ..Snapshot::default() };
        checkpoints.save(&mut snapshot).unwrap();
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
