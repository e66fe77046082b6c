//! The files of a store. The input is a list of edits to a small one that has every kind of file.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use apogee_store::disk::{Access, MemoryDisk};
use apogee_store::{
    Batch, Disk, EntryKind, Envelope, Inspection, Log, LogOptions, LogPoint, Origin, Placement, Position,
    Record, Replayed, Segments, StoreError, StoreId, TopicId,
};

use crate::record::message;

const OPTIONS: LogOptions = LogOptions { segment_bytes: 1000, tail_bytes: 0, direct_io: false };
/// File, action, two bytes of offset, and an operand.
const EDIT_BYTES: usize = 5;
const MOST_EDITS: usize = 8;

/// Each record by its position, spelled out.
type Records = BTreeMap<Position, String>;

static SAMPLE: LazyLock<(Arc<MemoryDisk>, Records)> = LazyLock::new(|| {
    fastrand::seed(1);
    let disk = Arc::new(MemoryDisk::default());
    let (mut log, _) = open(&disk).unwrap();
    for number in 0..12 {
        let mut batch = Batch::default();
        let envelope = Envelope { topic: TopicId(1), tag_hash: 2, placement: Placement::Queued };
        batch.push_message(envelope, &message("t", &[number; 100], "a\u{1}b"));
        batch.push_fact(&[number; 9]);
        log.append(EntryKind::Batch, Origin::default(), &mut batch).unwrap();
        log.syncer().sync(log.end().position).unwrap();
    }
    // Mending the first file makes a thinned one of it.
    edit(&disk, [0, 0, 0, 200, 1]);
    Inspection::run(disk.clone(), |_, _| {}).unwrap().mend().unwrap();
    (disk.clone(), open(&disk).unwrap().1)
});

pub fn check(input: &[u8]) {
    let (sample, written) = &*SAMPLE;
    let disk = Arc::new(sample.after_kill());
    input.as_chunks::<EDIT_BYTES>().0.iter().take(MOST_EDITS).for_each(|&it| edit(&disk, it));
    let assert_genuine = |read: &Records| assert!(read.iter().all(|(at, it)| written.get(at) == Some(it)));

    let opened = open(&Arc::new(disk.after_kill())).map(|(_, read)| read);
    opened.iter().for_each(assert_genuine);
    // It may be no store at all by now.
    let Ok(mut inspection) = Inspection::run(disk.clone(), |_, _| {}) else { return };
    assert!(opened.is_ok() || !inspection.damage.is_empty(), "only opening finds fault: {opened:?}");

    drop(inspection.mend().unwrap());
    let (log, read) = open(&disk).unwrap();
    assert_genuine(&read);
    // Only the end can go unnoticed, as if its writing had been cut short.
    let last = read.keys().last().copied().unwrap_or_default();
    for (&position, record) in written.range(..=last) {
        let found = log.reader().record(position, &mut Vec::new()).unwrap().map(spell);
        assert_eq!(found.as_ref(), read.get(&position));
        assert!(found.is_some() || inspection.is_unreadable(position), "lost in silence: {record}");
    }
}

fn spell(record: Record) -> String {
    format!("{record:?}")
}

fn open(disk: &Arc<MemoryDisk>) -> Result<(Log, Records), StoreError> {
    let (segments, mut records) =
        (Segments::open(disk.clone(), StoreId::establish(&**disk)?)?, Records::new());
    let log = Log::open(segments, OPTIONS, LogPoint::default(), |replayed| {
        if let Replayed::Record(record) = replayed {
            records.insert(record.span.position, spell(record));
        }
        Ok::<_, StoreError>(())
    })?;
    Ok((log, records))
}

fn edit(disk: &MemoryDisk, [file, action, high, low, operand]: [u8; EDIT_BYTES]) {
    let mut names = disk.list().unwrap();
    names.retain(|name| name.ends_with(".log") || name.ends_with(".kept"));
    let Some(name) = names.get(usize::from(file) % names.len().max(1)) else { return };
    let file = disk.open(name, Access::Existing).unwrap();
    // Zeros follow the entries, and there is nothing to learn far into those.
    let mut bytes = vec![0; file.size().unwrap().min(1500) as usize];
    file.read_at(&mut bytes, 0).unwrap();
    let Some(at) = usize::from(u16::from_be_bytes([high, low])).checked_rem(bytes.len()) else { return };
    let stretch = at..bytes.len().min(at + usize::from(operand));
    match action % 8 {
        0..3 => bytes[at] ^= operand,
        3 => bytes[stretch].fill(0),
        4 => bytes.copy_within(..stretch.len(), at),
        5 => bytes[at..].rotate_left(stretch.len()),
        6 => return file.set_size(at as u64).unwrap(),
        _ => return disk.remove(name).unwrap(),
    }
    file.write_at(&bytes, 0).unwrap();
}

pub fn samples() -> Vec<Vec<u8>> {
    (0..32).map(|number| vec![number / 8, number, 1, number * 7, 77]).collect()
}
