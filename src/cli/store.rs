//! `apogee store`

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use apogee_broker::Losses;
use apogee_store::disk::OsDisk;
use apogee_store::{Hold, Inspection, Position};
use indicatif::ProgressBar;

use crate::engine::{self, Repair};
use crate::replica::{self, WIPE};

/// Check or repair the data directory of a broker that is stopped
#[derive(clap::Args)]
#[command(after_help = "Examples:
  apogee store verify --data-dir /var/lib/apogee
  apogee store repair --data-dir /var/lib/apogee")]
pub struct Store {
    #[command(subcommand)]
    action: Action,

    /// [default: `apogee` in the user's data directory]
    #[arg(long, value_name = "DIR", global = true)]
    data_dir: Option<PathBuf>,
}

#[derive(clap::Subcommand, PartialEq, Eq)]
enum Action {
    /// Read everything and name any damage; exits with 1 if there is some
    Verify,
    /// Set damaged files aside, keep all in them that is sound, and list what is gone
    Repair,
    /// Make a replica's directory a single node's, when a majority of its cluster is gone for good
    Detach,
}

impl Store {
    pub fn run(self) -> anyhow::Result<()> {
        let path = self.data_dir.or_else(|| super::default_data_dir(None)).context("pass --data-dir")?;
        ensure!(path.is_dir(), "{} is not a directory; pass the broker's --data-dir", path.display());
        let (disk, mut out) = (Arc::new(OsDisk::lock(&path)?), std::io::stdout().lock());
        if self.action == Action::Detach {
            ensure!(!matches!(replica::owner(&*disk), Ok(None)), "{} is not a replica's", path.display());
            replica::detach(&*disk)?;
            return Ok(writeln!(
                out,
                "Detached. It lacks whatever only the other nodes had; never start them again."
            )?);
        }
        let owner = replica::owner(&*disk)?;
        let bar = ProgressBar::no_length();
        let mut inspection = Inspection::run(disk, |done, files| {
            bar.set_length(files as u64);
            bar.set_position(done as u64);
        })?;
        bar.finish_and_clear();

        writeln!(out, "Read {} records in {} files of the log.", inspection.records, inspection.files)?;
        inspection.damage.iter().try_for_each(|damage| writeln!(out, "Damaged: {damage}"))?;
        inspection.index_problem.iter().try_for_each(|problem| writeln!(out, "Damaged: {problem}"))?;
        if inspection.damage.is_empty() && inspection.index_problem.is_none() {
            return Ok(writeln!(out, "No damage found.")?);
        }
        ensure!(
            owner.is_none(),
            "this replica is damaged; {WIPE}. If no other has the data, run `apogee store detach`, and then repair it"
        );
        if self.action == Action::Verify {
            bail!(
                "the store is damaged; restore the data directory from a copy, or run `apogee store repair`"
            );
        }
        let repair = engine::repair(&mut inspection, engine::now())?;
        Ok(out.write_all(report(&inspection, &repair)?.as_bytes())?)
    }
}

fn report(inspection: &Inspection, repair: &Repair) -> Result<String, std::fmt::Error> {
    let Repair { set_aside, losses: Losses { messages, holds, topics } } = repair;
    let mut gone = String::new();
    for (topic, queue, offsets) in messages {
        match (offsets.start, offsets.end - offsets.start) {
            (first, 1) => writeln!(gone, "Gone: topic {topic}, queue {queue}, offset {first}")?,
            (first, count) => writeln!(
                gone,
                "Gone: topic {topic}, queue {queue}, offsets {first} to {} ({count} messages)",
                first + (count - 1)
            )?,
        }
    }
    for &Hold { due, position } in holds {
        if due == Hold::UNDECIDED {
            writeln!(gone, "Gone: the undecided transaction at log position {position}")?;
        } else {
            let due = humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_millis(due.0));
            writeln!(gone, "Gone: the delayed message at log position {position}, due at {due}")?;
        }
    }
    for topic in topics {
        writeln!(gone, "Gone: the settings of topic {topic}; it was made again with the usual ones")?;
    }

    // Only a checkpoint can name what a damaged record was.
    let known_until = inspection.base().map_or(Position(0), |base| base.point.position);
    if inspection.state_is_lost() {
        gone += "Gone: the broker's saved state. Check topics' settings and groups' offsets. Timers and \
                 transactions that had ended may be delivered again\n";
    }
    for lost in inspection.unreadable.iter().filter(|lost| !lost.is_empty()) {
        let to = if lost.end == Position(u64::MAX) { "the end".into() } else { lost.end.to_string() };
        if lost.end > known_until {
            let from = lost.start.max(known_until);
            writeln!(
                gone,
                "Gone: whatever else was at log positions {from} to {to}, after the last checkpoint"
            )?;
        } else if !inspection.knows_all_timers() {
            writeln!(gone, "Gone: any other delayed message at log positions {} to {to}", lost.start)?;
        }
    }

    let mut text = String::new();
    set_aside.iter().try_for_each(|path| writeln!(text, "Set aside: {}", path.display()))?;
    text += if gone.is_empty() { "Nothing that was still needed is gone.\n" } else { &gone };
    Ok(text + "Repaired. The broker can be started.\n")
}
