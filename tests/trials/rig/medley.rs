//! The load for crashes: every kind of request that makes a promise, all at once.

use std::time::Duration;

use super::{Broker, KIB, Kind, Ledger, MIB, Queue, Tasks, Traffic};

/// Longer than any round.
const SECONDS: u64 = 60;

pub struct Medley {
    pub ledger: Ledger,
    /// Plain messages, timers and transactions share these, and so compete for their offsets.
    pulled: Vec<Queue>,
    popped: Vec<Queue>,
}

impl Medley {
    pub async fn prepare(broker: &Broker) -> Self {
        let mut client = broker.client(&Ledger::default()).await;
        let (pulled, popped) =
            (client.create("pulled", 4, None).await, client.create("popped", 2, None).await);
        Self { ledger: client.ledger, pulled, popped }
    }

    /// Runs for a random time, and gives the clients in full flight.
    pub async fn run(&self, broker: &Broker) -> Tasks {
        let traffic = |queues, kind, per_second| Traffic {
            kind,
            body_bytes: mixed_bytes,
            ..Traffic::paced(queues, per_second, SECONDS)
        };
        let plain = traffic(&self.pulled, Kind::Plain, 4000);
        let others = [
            traffic(&self.pulled, Kind::Timer, 500),
            traffic(&self.pulled, Kind::Transaction, 500),
            traffic(&self.popped, Kind::Plain, 1000),
        ];
        let mut tasks = Tasks::default();
        for traffic in std::iter::repeat_n(plain, 3).chain(others) {
            tasks.spawn(broker.client(&self.ledger).await.producing(traffic));
        }
        for &queue in &self.pulled {
            tasks.spawn(broker.client(&self.ledger).await.consuming(queue));
        }
        for &queue in &self.popped {
            tasks.spawn(broker.client(&self.ledger).await.popping(queue));
        }
        tasks.spawn(broker.client(&self.ledger).await.deciding());
        // Some rounds end around the checkpoint that comes 10 s after a start.
        let millis = if fastrand::u8(..20) == 0 { 9800..10_500 } else { 10..1500 };
        tokio::time::sleep(Duration::from_millis(fastrand::u64(millis))).await;
        tasks
    }

    /// Settles what is open, checks everything from the start, and prints how much that was.
    pub async fn conclude(&self, broker: &Broker) {
        let mut client = broker.client(&self.ledger).await;
        client.decide().await.unwrap();
        client.audit_all().await;
        for &queue in &self.popped {
            client.audit_pops(queue).await;
        }
        // Popping took seconds, in which a timer could have fired a second time.
        client.audit().await;
        println!("all kept: {:?}", self.ledger.lock().counts);
    }
}

fn mixed_bytes() -> u64 {
    let most = match fastrand::u32(..2000) {
        0 => MIB,
        1..40 => 64 * KIB,
        _ => KIB,
    };
    fastrand::u64(16..=most)
}
