//! How much memory the process may use, and so what a total that nobody has set can be.

use std::sync::LazyLock;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The least of its cgroup's limit and the machine's memory.
static RESIDENT_LIMIT: LazyLock<Option<u64>> = LazyLock::new(|| {
    [cgroup_limit(), machine_memory()].into_iter().flatten().filter(|&bytes| bytes > 0).min()
});

/// Half of what the process may use, or less where the rest of the process takes much.
///
/// That rest changes: the app has data of its own and perhaps other brokers, and with glibc each
/// thread can take 64 MiB of address space. So the total is worked out again as the records grow.
pub(super) struct DefaultTotal {
    pub most: usize,
    /// The most that the records have taken when it looked. The allocator may keep that for them.
    peak: usize,
}

impl DefaultTotal {
    pub fn new() -> Self {
        let least = RESIDENT_LIMIT.into_iter().chain(address_space_limit()).min();
        Self { most: to_usize(least.unwrap_or(u64::MAX)) / 2, peak: 0 }
    }

    pub fn is_due_for_a_look(&self, used: usize) -> bool {
        used.saturating_sub(self.peak) > self.most / 64
    }

    /// The total, now that the records take `used` bytes.
    pub fn look(&mut self, used: usize) -> usize {
        self.peak = self.peak.max(used);
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let total_under = |(limit, field): (Option<u64>, &str)| {
            Some(total_under(to_usize(limit?), bytes_in(&status, field)?, self.peak))
        };
        let limits = [(*RESIDENT_LIMIT, "VmRSS:"), (address_space_limit(), "VmSize:")];
        limits.into_iter().filter_map(total_under).fold(self.most, usize::min)
    }
}

/// The records may grow until a quarter of `limit` is left. A process that has less than that to
/// begin with still gets a part of what there is.
fn total_under(limit: usize, taken: usize, records: usize) -> usize {
    let free = limit.saturating_sub(taken);
    records.saturating_add(free.saturating_sub(limit / 4)).max(free / 3)
}

fn bytes_in(status: &str, field: &str) -> Option<usize> {
    let figure = status.lines().find_map(|line| line.strip_prefix(field))?;
    figure.trim_end_matches("kB").trim().parse::<usize>().ok()?.checked_mul(1024)
}

fn to_usize(bytes: u64) -> usize {
    usize::try_from(bytes).unwrap_or(usize::MAX)
}

fn machine_memory() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    Some(system.total_memory())
}

fn cgroup_limit() -> Option<u64> {
    let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    let (this, nothing) = (ProcessesToUpdate::Some(&[pid]), ProcessRefreshKind::nothing());
    system.refresh_processes_specifics(this, false, nothing.without_tasks());
    Some(system.process(pid)?.cgroup_limits()?.total_memory)
}

fn address_space_limit() -> Option<u64> {
    #[cfg(target_os = "linux")]
    return rlimit::Resource::AS.get_soft().ok();
    #[cfg(not(target_os = "linux"))]
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_leave_a_quarter_free_and_keep_what_they_have_when_the_rest_grows() {
        assert_eq!(total_under(1_000, 400, 100), 450);
        assert_eq!(total_under(1_000, 900, 100), 100);
        assert_eq!(total_under(1_000, 850, 0), 50);
    }
}
