//! What a broker on this machine uses, from Linux's `/proc`.

use std::time::Duration;

use anyhow::Context;

#[derive(Debug, Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    /// In user and kernel mode, over all its threads.
    pub fn processor_time(self) -> anyhow::Result<Duration> {
        let ticks = self.stat_field(14)? + self.stat_field(15)?;
        Ok(Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64))
    }

    /// The most that has been resident since it started.
    pub fn peak_bytes(self) -> anyhow::Result<u64> {
        let status = self.read("status")?;
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
        Ok(peak.context("the process has no memory figure")? * 1024)
    }

    fn read(self, name: &str) -> anyhow::Result<String> {
        let path = format!("/proc/{}/{name}", self.0);
        std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}; check --pid"))
    }

    /// Fields are numbered as in proc(5). The second is the name, which can hold anything.
    fn stat_field(self, number: usize) -> anyhow::Result<u64> {
        let stat = self.read("stat")?;
        let field = stat
            .rsplit_once(')')
            .and_then(|(_, fields)| fields.split_whitespace().nth(number - 3)?.parse().ok());
        field.with_context(|| format!("the process lacks field {number}"))
    }
}
