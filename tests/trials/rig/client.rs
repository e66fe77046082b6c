//! A connection with a ledger. Producing, consuming and auditing each add their methods to it.

use apogee_client::{Connection, Error, Response};

use super::ledger::Books;
use super::{Ledger, Queue, patiently};

/// The group that pulls and commits offsets.
pub const GROUP: &str = "g";
/// Well under the replies that the broker allows to be under way on a connection.
const PIPELINE: usize = 256;

pub struct Client {
    pub connection: Connection,
    pub ledger: Ledger,
}

impl Client {
    pub async fn open(address: &str, ledger: &Ledger) -> Result<Self, Error> {
        Ok(Self { connection: patiently(Connection::open(address)).await?, ledger: ledger.clone() })
    }

    pub async fn create(&mut self, topic: &'static str, queues: u32, attributes: Option<&str>) -> Vec<Queue> {
        patiently(self.connection.put_topic_with(topic, queues, attributes)).await.unwrap();
        let queues = Vec::from_iter((0..queues).map(|id| Queue { topic, id }));
        self.ledger.lock().queues.extend(queues.iter().map(|&queue| (queue, Default::default())));
        queues
    }

    pub async fn delete(&mut self, topic: &str) {
        patiently(self.connection.delete_topic(topic)).await.unwrap();
        self.ledger.lock().queues.retain(|queue, _| queue.topic != topic);
    }

    /// Pipelines one request for each item. `ask` is given the opaque for it.
    pub async fn for_each<T: Copy>(
        &mut self,
        items: &[T],
        mut ask: impl FnMut(&mut Connection, i32, T),
        mut take: impl FnMut(&mut Books, T, Response) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for items in items.chunks(PIPELINE) {
            (0..).zip(items).for_each(|(opaque, &item)| ask(&mut self.connection, opaque, item));
            let mut unanswered = items.len();
            while unanswered > 0 {
                let exchange = self.connection.exchange(|response| {
                    unanswered -= 1;
                    take(&mut self.ledger.lock(), items[response.header.opaque as usize], response)
                });
                patiently(exchange).await?;
            }
        }
        Ok(())
    }
}
