//! The command line.

mod bench;
mod cluster;
mod options;
mod serve;
mod store;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::replica::Number;

/// A message broker for Apache RocketMQ clients, in one binary
#[derive(Parser)]
#[command(name = "apogee", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
    Broker(serve::Broker),
    Namesrv(serve::Namesrv),
    Cluster(cluster::Cluster),
    Store(store::Store),
    Bench(bench::Bench),
}

pub fn main() -> ExitCode {
    let Cli { command } = Cli::parse();
    let colour = std::io::stderr().is_terminal();
    // A log that cannot be written, such as a closed pipe, must not stop the broker.
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(colour)
        .with_target(false)
        .log_internal_errors(false)
        .finish()
        // Raft narrates every election and failed connection. A replica says what matters in its own words.
        .with(Targets::new().with_default(LevelFilter::INFO).with_target("openraft", LevelFilter::OFF))
        .init();
    let outcome = match command {
        Command::Serve(serve) => serve.run(),
        Command::Broker(broker) => broker.run(),
        Command::Namesrv(namesrv) => namesrv.run(),
        Command::Cluster(cluster) => cluster.run(),
        Command::Store(store) => store.run(),
        Command::Bench(bench) => bench.run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Nodes can share a machine, and node 1 is what a single node grows into.
fn default_data_dir(node: Option<Number>) -> Option<PathBuf> {
    let name = node.filter(|&node| node != 1).map_or("apogee".into(), |node| format!("apogee-{node}"));
    dirs::data_dir().map(|dir| dir.join(name))
}
