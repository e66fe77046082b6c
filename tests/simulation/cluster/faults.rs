//! What goes wrong in a cluster, and what an operator does to it.

use std::sync::Arc;

use apogee::replica::admin::Command;
use apogee_store::Disk;
use apogee_store::disk::{Fault, MemoryDisk};

use super::process::{Process, number};
use super::{Machine, TICKS_PER_SECOND};
use crate::node::{DISK_BYTES, KIB, Simulation};

impl Simulation {
    fn any_duration(&mut self) -> u32 {
        let most =
            self.random.choice([TICKS_PER_SECOND / 4, 2 * TICKS_PER_SECOND, 6 * TICKS_PER_SECOND]).unwrap();
        self.random.u32(1..most)
    }

    pub(super) fn break_something(&mut self) {
        let (size, leader) =
            (self.cluster().machines.len(), self.cluster().serving.as_ref().map(|(_, place)| *place));
        let place = leader.filter(|_| self.random.bool()).unwrap_or_else(|| self.random.usize(..size));
        let (ticks, choice) = (self.any_duration(), self.random.u32(..100));
        let is_whole = self.cluster().is_whole() && self.cluster().ticks_until_next_loss == 0;
        let command =
            |simulation: &mut Self, command| simulation.cluster().leader().map(|it| it.command(command));
        let what = match choice {
            0..18 => {
                self.crash(place, choice % 2 == 0);
                self.cluster().machines[place].idle_ticks = ticks;
                "crashes"
            }
            18..22 => {
                (0..size).for_each(|place| self.crash(place, true));
                "power cuts of all nodes"
            }
            22..34 => {
                let machine = &mut self.cluster().machines[place];
                (machine.idle_ticks, machine.frozen_ticks) =
                    (machine.idle_ticks + ticks, machine.frozen_ticks + ticks);
                "pauses"
            }
            34..54 => {
                self.partition(place);
                self.cluster().ticks_until_healed = ticks;
                "partitions"
            }
            54..60 => {
                (0..4).for_each(|_| self.cluster().network.lock().reset_any());
                "resets"
            }
            60..68 => {
                self.cluster().network.lock().chance_of_delay =
                    self.random.choice([0.0, 0.0, 0.01, 0.05]).unwrap();
                "changes of weather"
            }
            68..76 => {
                let (after, fault) =
                    (self.random.u32(..80), self.random.choice([Fault::Halt, Fault::Error]).unwrap());
                let machine = &mut self.cluster().machines[place];
                machine.disk.schedule(after, fault);
                machine.is_at_risk = true;
                "disk faults"
            }
            // A node that has no store yet has no reserve either.
            76..80 if is_whole => {
                let free = self.random.choice([0, 400, 1000, 1 << 20, 1 << 20]).unwrap() * KIB;
                self.cluster().machines[place].disk.leave_free(free);
                "changes of free space"
            }
            80..83 => {
                self.crash(place, false);
                let _ = self.cluster().machines[place].disk.remove("index.redb");
                "indexes lost"
            }
            83..90 if is_whole => {
                self.crash(place, false);
                self.cluster().machines[place].disk = Arc::new(MemoryDisk::new(DISK_BYTES, None));
                "wipes"
            }
            90..96 => command(self, Command::Transfer(Some(number(place)))).map_or("", |()| "transfers"),
            96..98 if is_whole => command(self, Command::Remove(number(place))).map_or("", |()| "removals"),
            _ => command(self, Command::Add(number(place), place.to_string())).map_or("", |()| "additions"),
        };
        if matches!(what, "wipes" | "removals") {
            self.cluster().ticks_until_next_loss = 3 * TICKS_PER_SECOND;
        }
        self.count(what, 1);
        self.tally.remove("");
    }

    fn partition(&mut self, place: usize) {
        let size = self.cluster().machines.len();
        let (shape, half) = (self.random.u8(..5), Vec::from_iter((0..size).map(|_| self.random.bool())));
        let is_cut = |&(from, to): &(usize, usize)| match shape {
            0 => (from == place) != (to == place),
            1 => half[from] != half[to],
            // One node reaches both halves.
            2 => half[from] != half[to] && from != place && to != place,
            3 => from == place,
            _ => to == place,
        };
        let links = (0..size).flat_map(|from| (0..size).map(move |to| (from, to)));
        self.cluster().network.lock().cuts = links.filter(is_cut).collect();
    }

    pub(super) fn crash(&mut self, place: usize, cuts_power: bool) {
        let (seed, ticks, cluster) = (self.random.u64(..), self.random.u32(1..50), self.cluster());
        cluster.serving.take_if(|(_, leader)| *leader == place);
        cluster.network.lock().listeners[place] = None;
        let machine = &mut cluster.machines[place];
        let disk = if cuts_power { machine.disk.after_power_cut(seed) } else { machine.disk.after_kill() };
        // A process that is gone writes nothing more.
        machine.disk.schedule(0, Fault::Halt);
        *machine =
            Machine { idle_ticks: ticks, is_copying: machine.is_copying, ..Machine::new(Arc::new(disk)) };
    }

    pub(super) fn mend_in_time(&mut self) {
        let cluster = self.cluster();
        cluster.ticks_until_healed = cluster.ticks_until_healed.saturating_sub(1);
        let is_led = cluster.leader().is_some();
        cluster.ticks_until_next_loss = cluster.ticks_until_next_loss.saturating_sub(is_led.into());
        if cluster.ticks_until_healed == 0 {
            cluster.network.lock().cuts.clear();
        }
        for place in 0..cluster.machines.len() {
            let (setup, cluster) = (&self.setup, self.cluster.as_mut().unwrap());
            let machine = &mut cluster.machines[place];
            machine.idle_ticks = machine.idle_ticks.saturating_sub(1);
            match (&machine.process, machine.idle_ticks, machine.frozen_ticks) {
                (Some(process), 0, 1..) => {
                    process.thaw(std::mem::take(&mut machine.frozen_ticks));
                    self.tempt_deposed_leaders();
                }
                (None, 0, _) => match Process::start(place, setup, machine.disk.clone(), &cluster.network) {
                    Ok(process) => (machine.process, machine.frozen_ticks) = (Some(process), 0),
                    Err(error) => self.expect_stop(place, error),
                },
                _ => {}
            }
        }
    }

    /// A restart also ends the faults that are scheduled.
    pub(super) fn mend_all(&mut self) {
        for place in 0..self.cluster().machines.len() {
            self.crash(place, true);
            self.cluster().machines[place].disk.leave_free(u64::MAX);
        }
        let cluster = self.cluster();
        (cluster.ticks_until_healed, cluster.network.lock().chance_of_delay) = (0, 0.0);
    }
}
