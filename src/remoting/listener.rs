//! Accepting connections.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Front, connection};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Port {
    NameServer,
    Broker,
}

/// Serves `listener` until `stop`. Each connection holds one of `seats` and is a task of `tasks`.
pub async fn listen(
    listener: TcpListener,
    port: Port,
    front: Arc<Front>,
    seats: Arc<Semaphore>,
    tasks: TaskTracker,
    stop: CancellationToken,
) {
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match (accepted, seats.clone().try_acquire_owned()) {
            (Ok((stream, _)), Ok(seat)) => {
                let serving = connection::serve(stream, port, front.clone(), stop.child_token());
                tasks.spawn(async move {
                    serving.await;
                    drop(seat);
                });
            }
            (Ok(_), Err(_)) => front
                .complaints
                .log("refusing connections: the limit is reached; raise `ulimit -n`, or add a broker".into()),
            (Err(error), _) => {
                front.complaints.log(format!("cannot accept a connection: {error}"));
                // Whatever ran out will not be back at once.
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
}
