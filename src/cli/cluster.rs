//! `apogee cluster`

use std::io::Write as _;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use comfy_table::{Table, presets};
use indicatif::ProgressBar;
use serde::Serialize;
use tokio::time::{sleep, timeout};

use super::options::{SecretOption, expecting};
use crate::config::addresses;
use crate::replica::admin::{self, Command, Reply, Report};
use crate::replica::host::dial;
use crate::replica::{Number, Secret};

/// Longer than a node takes to give up on a change.
const PATIENCE: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(100);
/// For a node that was added to be heard.
const POLLS_UNTIL_HEARD: u32 = 30;

/// See and change the replicas of a broker
#[derive(clap::Args)]
#[command(after_help = "Examples:
  apogee cluster status
  apogee cluster add 4=10.0.0.4:9877 --peer 10.0.0.1 --peer-secret-file secret
  apogee cluster transfer 2")]
pub struct Cluster {
    #[command(subcommand)]
    action: Action,

    /// Any replica's port for peers
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9877", global = true)]
    #[arg(value_parser = expecting(addresses::peer_address))]
    peer: String,

    /// Print JSON in place of a table
    #[arg(long, global = true)]
    json: bool,

    #[command(flatten)]
    secret: SecretOption,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the members; exits with 1 if there is no leader
    Status,
    /// Add a node and wait until it has caught up, or give a member a new address
    Add {
        #[arg(value_name = "ID=HOST:PORT", value_parser = expecting(addresses::peer))]
        node: (Number, String),
    },
    /// Remove a member. Stop it afterwards
    Remove { id: Number },
    /// Make another member the leader, failing no request
    Transfer {
        /// [default: the one that is furthest on]
        id: Option<Number>,
    },
}

#[derive(Serialize)]
struct Row {
    id: Number,
    role: &'static str,
    address: String,
    broker: Option<String>,
    term: Option<u64>,
    /// Entries that the furthest member has applied and this one has not.
    behind: Option<u64>,
    free_bytes: Option<u64>,
    release: Option<String>,
    problem: Option<String>,
}

impl Cluster {
    pub fn run(self) -> anyhow::Result<()> {
        let (secret, runtime) =
            (self.secret.read()?, tokio::runtime::Builder::new_current_thread().enable_all().build()?);
        let rows = runtime.block_on(self.carry_out(&secret))?;
        let text = if self.json { serde_json::to_string(&rows)? } else { table(&rows).trim_fmt() };
        writeln!(std::io::stdout(), "{text}")?;
        ensure!(
            rows.iter().any(|row| row.role == "leader"),
            "{} knows of no leader; a majority must be up",
            self.peer
        );
        Ok(())
    }

    async fn carry_out(&self, secret: &Secret) -> anyhow::Result<Vec<Row>> {
        let command = match self.action {
            Action::Status => Command::Status,
            Action::Add { node: (number, ref address) } => Command::Add(number, address.clone()),
            Action::Remove { id } => Command::Remove(id),
            Action::Transfer { id } => Command::Transfer(id),
        };
        let mut rows = ask(&self.peer, secret, &command).await?;
        let Command::Add(number, _) = command else { return Ok(rows) };
        let (bar, mut unheard) = (ProgressBar::new_spinner(), 0);
        while let Some(row) =
            rows.iter().find(|row| row.id == number && !["leader", "follower"].contains(&row.role))
        {
            unheard = if row.problem.is_some() { unheard + 1 } else { 0 };
            if let Some(problem) = row.problem.as_ref().filter(|_| unheard > POLLS_UNTIL_HEARD) {
                bail!(
                    "node {number} has its place, and will join when it can be reached, but now it cannot: {problem}"
                );
            }
            bar.set_message(format!("node {number} is {} entries behind", row.behind.unwrap_or_default()));
            sleep(POLL).await;
            rows = ask(&self.peer, secret, &Command::Status).await?;
        }
        bar.finish_and_clear();
        Ok(rows)
    }
}

/// Follows the nodes' directions to the leader.
async fn ask(peer: &str, secret: &Secret, command: &Command) -> anyhow::Result<Vec<Row>> {
    let mut address = peer.to_owned();
    for _ in 0..5 {
        let asking =
            timeout(PATIENCE, async { admin::ask(&mut dial(&address).await?, secret, command).await });
        let reply = asking.await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        match reply
            .with_context(|| format!("cannot ask {address}; --peer must be an address from --peers"))?
        {
            Reply::Done(reports) => return Ok(rows(reports)),
            Reply::Elsewhere(leader) => address = leader,
            Reply::Refused(refusal) => bail!(refusal),
        }
    }
    bail!("the leader keeps changing; try again")
}

fn rows(reports: Vec<Report>) -> Vec<Row> {
    let furthest = reports
        .iter()
        .flat_map(|report| &report.status)
        .map(|status| status.applied)
        .max()
        .unwrap_or_default();
    let row = |Report { number, seat, status }: Report| {
        let role = match &status {
            Err(_) => "down",
            Ok(status) if status.serves_in.is_some() => "leader",
            Ok(status) if status.is_leaving => "leaving",
            Ok(status) if seat.voter == Some(status.id) => "follower",
            Ok(_) => "joining",
        };
        let heard = status.as_ref().ok();
        Row {
            id: number,
            role,
            address: seat.address,
            broker: heard.map(|status| status.broker.clone()),
            term: heard.map(|status| status.term),
            behind: heard.map(|status| furthest - status.applied),
            free_bytes: heard.and_then(|status| Some(status.space?.free)),
            release: heard.map(|status| status.release.clone()),
            problem: status.err(),
        }
    };
    reports.into_iter().map(row).collect()
}

fn table(rows: &[Row]) -> Table {
    fn cell(value: Option<impl ToString>) -> String {
        value.map_or("-".into(), |value| value.to_string().replace(char::is_control, " "))
    }
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(["ID", "ROLE", "PEER", "BROKER", "TERM", "BEHIND", "DISK FREE", "RELEASE"]);
    for row in rows {
        table.add_row([
            row.id.to_string(),
            cell(Some(row.problem.as_ref().map_or(row.role.into(), |problem| format!("down: {problem}")))),
            cell(Some(&row.address)),
            cell(row.broker.as_ref()),
            cell(row.term),
            cell(row.behind),
            cell(row.free_bytes.map(ByteSize)),
            cell(row.release.as_ref()),
        ]);
    }
    table
}
