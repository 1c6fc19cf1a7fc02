//! Starts programs on a chosen core, and reads what they use. Linux only.

use std::{ffi::OsStr, fs, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    sys::{
        resource::{UsageWho, getrusage},
        time::TimeValLike,
    },
    time::ClockId,
    unistd::Pid,
};
use tokio::process::{Child, Command};

const THIS_THREAD: Pid = Pid::from_raw(0);

/// One core for the program that is measured, and one for whatever keeps it busy.
pub struct Cores {
    pub measured: usize,
    pub load: usize,
}

impl Cores {
    /// Takes the first and the last allowed core, and moves this thread to that of the load.
    pub fn claim() -> Result<Self> {
        let allowed = sched_getaffinity(THIS_THREAD)?;
        let mut cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
        let (Some(load), Some(measured)) = (cores.next(), cores.next_back()) else {
            bail!("the benchmark needs two cores");
        };
        move_to(load)?;
        Ok(Self { measured, load })
    }

    /// A child inherits the core from its start, so its runtime sizes itself for one core.
    pub fn spawn(&self, core: usize, command: &mut Command) -> Result<Process> {
        move_to(core)?;
        let process = Process::spawn(command);
        move_to(self.load)?;
        process
    }
}

fn move_to(core: usize) -> Result<()> {
    let mut set = CpuSet::new();
    set.set(core)?;
    Ok(sched_setaffinity(THIS_THREAD, &set)?)
}

pub struct Process {
    pub child: Child,
    pid: Pid,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let child = command.kill_on_drop(true).spawn();
        let child = child.with_context(|| format!("cannot start {:?}", command.as_std()))?;
        let pid = Pid::from_raw(child.id().context("the child has no id")?.try_into()?);
        Ok(Self { child, pid })
    }

    /// User and system time of all threads, finished ones too, to the nanosecond.
    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(ClockId::pid_cpu_clock_id(self.pid)?.now()?.into())
    }

    pub fn peak_bytes(&self) -> Result<f64> {
        self.bytes("status", "VmHWM:")
    }

    /// Resident heap and stacks, counted page by page.
    pub fn anonymous_bytes(&self) -> Result<f64> {
        self.bytes("smaps_rollup", "Anonymous:")
    }

    fn bytes(&self, file: &str, field: &str) -> Result<f64> {
        let text = fs::read_to_string(format!("/proc/{}/{file}", self.pid))?;
        let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
        Ok(value.with_context(|| format!("{file} has no {field}"))?.trim().parse::<f64>()? * 1024.0)
    }
}

/// The CPU time of all children that have ended and been waited for.
pub fn ended_children_cpu_time() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let micros = (usage.user_time() + usage.system_time()).num_microseconds();
    Ok(Duration::from_micros(micros.try_into()?))
}

pub fn cargo(directory: &Path, args: &[&str]) -> Result<()> {
    run("cargo", directory, args)
}

/// Runs a build tool to its end.
pub fn run(program: impl AsRef<OsStr>, directory: &Path, args: &[&str]) -> Result<()> {
    let mut command = std::process::Command::new(program);
    let status = command.args(args).current_dir(directory).status();
    ensure!(
        status.with_context(|| format!("cannot start {command:?}"))?.success(),
        "{command:?} failed"
    );
    Ok(())
}

pub fn bench_directory() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}
