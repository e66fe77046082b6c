//! How much memory the server may use.

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

/// Less would not hold the caches and a few frames of the largest size.
pub const LEAST_BUDGET: u64 = 256 << 20;
/// More buys nothing, short of 40,000 connections or a million queues.
const USUAL_BUDGET: u64 = 4 << 30;

/// What the machine or the container allows, if the system will tell.
pub fn limit() -> Option<u64> {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let (mut system, pid) = (System::new_with_specifics(memory).ok()?, sysinfo::get_current_pid().ok()?);
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    let _ = system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing);
    let cgroups = system
        .process(pid)
        .and_then(|process| process.cgroup_limits())
        .into_iter()
        .chain(system.cgroup_limits());
    cgroups.map(|cgroup| cgroup.total_memory).chain([system.total_memory()]).filter(|&bytes| bytes > 0).min()
}

/// The other half is for the kernel's socket buffers and page cache, which a container pays for too.
pub fn usual_budget() -> u64 {
    limit().map_or(USUAL_BUDGET, |limit| (limit / 2).clamp(LEAST_BUDGET, USUAL_BUDGET))
}
