//! The command line.

mod bench;
mod serve;
mod store;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
        .init();
    let outcome = match command {
        Command::Serve(serve) => serve.run(),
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

fn default_data_dir() -> Option<PathBuf> {
    dirs::data_dir().map(|dir| dir.join("apogee"))
}
