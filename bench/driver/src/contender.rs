//! Who is measured, and how their programs are built and found.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use tokio::process::Command;

use crate::process::{bench_directory, cargo};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Contender {
    Tandem,
    Rmcp,
    TowerMcp,
    Turbomcp,
    Floor,
}

impl Contender {
    pub const ALL: [Self; 5] =
        [Self::Tandem, Self::Rmcp, Self::TowerMcp, Self::Turbomcp, Self::Floor];

    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Tandem | Self::Floor)
    }

    fn package(self) -> String {
        if self.is_peer() { format!("peer-{self}") } else { self.to_string() }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Tandem => "Tandem",
            Self::Rmcp => "rmcp",
            Self::TowerMcp => "tower-mcp",
            Self::Turbomcp => "turbomcp",
            Self::Floor => "floor",
        })
    }
}

pub struct Programs {
    /// A `testbed` that somebody else has built.
    testbed: Option<PathBuf>,
}

impl Programs {
    pub fn locate(testbed: Option<&Path>) -> Self {
        Self { testbed: testbed.map(Path::to_owned) }
    }

    pub fn build(&self, contender: Contender) -> Result<()> {
        let build = ["build", "--release", "--target-dir", "target"];
        match contender {
            Contender::Tandem if self.testbed.is_some() => Ok(()),
            Contender::Tandem => {
                let examples = ["--example", "testbed", "--example", "testbed_client"];
                cargo(&bench_directory().join(".."), &[build, examples].concat())
            }
            _ => cargo(bench_directory(), &[&build[..], &["-p", &contender.package()]].concat()),
        }
    }

    pub fn require(&self, contender: Contender) -> Result<()> {
        let path = self.path(contender);
        ensure!(path.is_file(), "{} is missing; build it, or choose with --only", path.display());
        Ok(())
    }

    /// Takes the arguments of `testbed`.
    pub fn server(&self, contender: Contender) -> Command {
        Command::new(self.path(contender))
    }

    /// Takes the arguments of `testbed_client`.
    pub fn client(&self, contender: Contender) -> Command {
        if contender == Contender::Tandem {
            return Command::new(self.path(contender).with_file_name("testbed_client"));
        }
        let mut command = self.server(contender);
        command.arg("client");
        command
    }

    fn path(&self, contender: Contender) -> PathBuf {
        match (contender, &self.testbed) {
            (Contender::Tandem, Some(path)) => Path::new(".").join(path),
            (Contender::Tandem, None) => {
                bench_directory().join("../target/release/examples/testbed")
            }
            _ => bench_directory().join("target/release").join(contender.package()),
        }
    }
}
