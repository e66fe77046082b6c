//! Accepting connections.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Front, connection};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Port {
    NameServer,
    Broker,
}

/// Serves `listener` until `stop`. Each connection is a task of `tasks`.
pub async fn listen(
    listener: Arc<TcpListener>,
    port: Port,
    front: Arc<Front>,

    tasks: TaskTracker,
    stop: CancellationToken,
) {
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match (accepted, front.budget.seats.try_take(1)) {
            (Ok((stream, _)), Some(seat)) => {
                let serving = connection::serve(stream, port, front.clone(), stop.child_token());
                let failed = front.engine.failed.clone();
                tasks.spawn(async move {
                    // Answers that wait for a failed store would wait for ever.
                    failed.run_until_cancelled(serving).await;
                    drop(seat);
                });
            }
            (Ok(_), None) => front.complaints.log(
                "refusing connections: the limit is reached; raise `ulimit -n` and --memory, or add a broker"
                    .into(),
            ),
            (Err(error), _) => {
                front.complaints.log(format!("cannot accept a connection: {error}"));
                // Whatever ran out will not be back at once.
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
}
