//! The values of options.

use mpi_launch::hosts::{Order, Starter};
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::num::NonZero;
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;
use std::time::Duration;

/// A value, or `none`.
#[derive(Clone, Copy)]
pub struct Perhaps<T>(pub Option<T>);

impl<T: FromStr<Err: Display>> FromStr for Perhaps<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let value = (!text.eq_ignore_ascii_case("none")).then(|| text.parse::<T>()).transpose();
        value.map(Self).map_err(|cause| cause.to_string())
    }
}

/// Scripts for MPICH ask for no limit with an empty `MPIEXEC_TIMEOUT`, or with -1.
pub fn time_limit(text: &str) -> Result<Perhaps<Duration>, String> {
    (!["", "-1"].contains(&text)).then(|| time(text)).transpose().map(Perhaps)
}

pub fn time(text: &str) -> Result<Duration, String> {
    let time = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|cause| cause.to_string())?,
        Err(_) => humantime::parse_duration(text).map_err(|cause| cause.to_string())?,
    };
    Some(time).filter(|time| !time.is_zero()).ok_or_else(|| "it must be more than zero".into())
}

/// `NAME=VALUE`, or a `NAME` that is to be forwarded.
#[derive(Clone)]
pub struct Setting {
    pub name: OsString,
    /// `None` for a name that is not set here.
    pub value: Option<OsString>,
}

impl Setting {
    pub fn read(text: OsString) -> Result<Self, &'static str> {
        let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let name = parts.next().filter(|name| !name.is_empty()).ok_or("the variable has no name")?;
        Ok(Self { name: name.into(), value: parts.next().map(Into::into).or_else(|| std::env::var_os(name)) })
    }
}

/// What `--map-by` says.
#[derive(Clone, Copy, Default)]
pub struct Mapping {
    pub order: Order,
    pub ranks_per_host: Option<usize>,
    pub cores_per_rank: Option<usize>,
    pub oversubscribe: bool,
}

impl FromStr for Mapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = |text: &str| match text.parse::<NonZero<usize>>() {
            Ok(count) => Ok(Some(count.get())),
            Err(_) => Err(format!("{text:?} is not a number above zero")),
        };
        let (text, mut mapping) = (text.to_ascii_lowercase(), Self::default());
        let parts: Vec<_> = text.split([':', ',']).collect();
        let modifiers = match &parts[..] {
            ["" | "slot" | "core" | "hwthread", modifiers @ ..] => modifiers,
            ["node", modifiers @ ..] => {
                mapping.order = Order::ByNode;
                modifiers
            }
            ["ppr", ranks, "node", modifiers @ ..] => {
                mapping.ranks_per_host = count(ranks)?;
                modifiers
            }
            _ => {
                return Err(
                    "only slot, node and ppr:N:node are supported; within a host, use --bind-to".into()
                );
            }
        };
        for &modifier in modifiers {
            match modifier.split_once('=') {
                Some(("pe", cores)) => mapping.cores_per_rank = count(cores)?,
                None if modifier == "oversubscribe" => mapping.oversubscribe = true,
                None if modifier == "nooversubscribe" => mapping.oversubscribe = false,
                _ => return Err(format!("{modifier:?} is not supported, only PE=N and OVERSUBSCRIBE")),
            }
        }
        Ok(mapping)
    }
}

/// What `--launcher` says.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Method {
    Ssh,
    #[value(alias = "slurm")]
    Srun,
    #[value(alias = "sge")]
    Qrsh,
    #[value(alias = "lsf")]
    Blaunch,
}

impl Method {
    /// An allocation knows where its own starter is.
    pub fn starter(self, of_allocation: Option<Starter>) -> Starter {
        match (self, of_allocation) {
            (Self::Ssh, _) => Starter::default(),
            (Self::Srun, _) => Starter::Srun,
            (Self::Qrsh, Some(qrsh @ Starter::Qrsh(_))) => qrsh,
            (Self::Qrsh, _) => Starter::Qrsh("qrsh".into()),
            (Self::Blaunch, _) => Starter::Blaunch,
        }
    }
}
