//! One flipped bit, lost file or cut file in a copy of the disk: it must be found and never served, and
//! a repair must name exactly the messages that are gone.

use std::sync::Arc;

use apogee::engine::{Repair, repair};
use apogee_store::disk::{Access, MemoryDisk};
use apogee_store::{Disk, Inspection, QueueOffset, StoreError};

use crate::model::QUEUES;
use crate::node::Simulation;
use crate::reading::read_queue;

impl Simulation {
    /// A checkpoint must have all that is written.
    pub fn damage_a_copy(&mut self) {
        let disk = Arc::new(self.disk.after_kill());
        let inspect = || Inspection::run(disk.clone(), |_, _| ()).unwrap();
        assert_eq!((inspect().damage, inspect().index_problem.map(|it| it.to_string())), (Vec::new(), None));
        let what = self.spoil(&disk);

        // Without a repair the broker may refuse to start, or to read, but what it gives is right and whole.
        let unrepaired = self.open(Arc::new(disk.after_kill())).map_err(|error| error.downcast().unwrap());
        let failure = unrepaired.and_then(|node| self.compare(&node.engine, &what)).map(|missing| {
            assert_eq!(missing, [], "{what} was passed over in silence");
        });
        assert!(
            matches!(failure, Ok(()) | Err(StoreError::Damaged(_) | StoreError::Index { .. })),
            "{what}: {failure:?}"
        );

        let mut inspection = inspect();
        if inspection.damage.is_empty() && inspection.index_problem.is_none() {
            // Zeros after the last entry, the index's free pages, and the base of a whole log mean nothing.
            let is_whole = disk.list().unwrap().iter().all(|name| !name.ends_with(".kept"));
            let is_harmless =
                what.contains(".log") || what.contains("index") || is_whole && what == "the loss of base";
            return assert!(failure.is_ok() && is_harmless, "{what} was not found");
        }
        let Repair { losses, .. } = repair(&mut inspection, self.now()).unwrap();
        self.count("repairs", 1);
        assert_eq!(inspect().damage, [], "{what} is still there");
        let listed = losses.messages.iter().flat_map(|(topic, queue, offsets)| {
            (offsets.start.0..offsets.end.0).map(|offset| (topic.to_string(), *queue, offset))
        });
        let node = self.open(disk.clone()).unwrap();
        assert_eq!(
            self.compare(&node.engine, &what).unwrap(),
            Vec::from_iter(listed),
            "{what} was not listed rightly"
        );
        assert!(!what.contains("bit") || losses.messages.len() <= 1, "{what} cost {losses:?}");
    }

    fn spoil(&mut self, disk: &MemoryDisk) -> String {
        let names =
            disk.list().unwrap().into_iter().filter(|name| name != "reserve" && !name.ends_with(".new"));
        let name = self.random.choice(Vec::from_iter(names)).unwrap();
        let file = disk.open(&name, Access::Existing).unwrap();
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read_at(&mut bytes, 0).unwrap();
        // The line's end in `FORMAT` means nothing, and a higher version there is not damage.
        let is_meant =
            |&at: &usize| bytes[at] != 0 && (name != "FORMAT" || (15..bytes.len() - 1).contains(&at));
        let at = self.random.choice(Vec::from_iter((0..bytes.len()).filter(is_meant)));
        match (at, self.random.u8(..4)) {
            (Some(at), 0..2) => {
                file.write_at(&[bytes[at] ^ 1 << self.random.u8(..8)], at as u64).unwrap();
                format!("a flipped bit at {at} of {name}")
            }
            (Some(at), 2) => file.set_size(at as u64).map(|()| format!("a cut at {at} of {name}")).unwrap(),
            _ => disk.remove(&name).map(|()| format!("the loss of {name}")).unwrap(),
        }
    }

    /// Checks all that the engine serves, and gives the places where it has nothing, sorted.
    fn compare(
        &self,
        engine: &apogee::engine::Engine,
        what: &str,
    ) -> Result<Vec<(String, u32, u64)>, StoreError> {
        let mut missing = Vec::new();
        for (name, topic) in &self.model.topics {
            for (number, queue) in (0..QUEUES).zip(&topic.queues) {
                let expected = self.engine().lock().queue_offsets(name, number);
                assert_eq!(
                    engine.lock().queue_offsets(name, number),
                    expected,
                    "{what} moved {name}/{number}"
                );
                let mut served = read_queue(engine, name, number, 0)?.into_iter().peekable();
                for offset in (expected.start.0..expected.end.0).map(QueueOffset) {
                    match served.next_if(|(at, _)| *at == offset.0) {
                        Some((_, message)) => {
                            assert_eq!(message, queue.messages[offset.0 as usize], "{what} was served")
                        }
                        None => missing.push((name.to_string(), number, offset.0)),
                    }
                }
            }
        }
        Ok(missing)
    }
}
