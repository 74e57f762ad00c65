//! `mpi-launch restart`: the job that a snapshot describes, on the hosts that the options do.

use super::options::{Options, Section};
use super::values::Setting;
use clap::{Args, ValueHint};
use mpi_ckpt::store::{Manifest, Recipe, resumable};
use mpi_ckpt::variables::RESUME;
use mpi_core::ErrorKind;
use mpi_launch::SNAPSHOT_OPTIONS;
use mpi_launch::hosts::Hosts;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(Args)]
pub struct Restart {
    /// A snapshot, or a folder with the snapshots of one job, of which the newest is taken
    #[arg(value_hint = ValueHint::DirPath)]
    snapshot: PathBuf,

    /// Another program and arguments, in place of the saved ones
    #[arg(last = true, value_name = "PROGRAM")]
    command: Vec<OsString>,

    /// How many ranks to start [default: as many as were saved]
    #[arg(short = 'n', long, visible_alias = "np", value_name = "N")]
    ranks: Option<usize>,

    /// Hosts, as in a,user@b:4,n[01-16]:8 [default: the allocation's, or this one]
    #[arg(short = 'H', long, visible_alias = "hosts", value_name = "LIST", value_hint = ValueHint::Hostname)]
    host: Vec<Hosts>,

    /// The ranks' working directory [default: the saved one]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    wdir: Option<PathBuf>,

    #[command(flatten)]
    options: Options,
}

impl Restart {
    pub fn run(mut self) -> Result<ExitCode, String> {
        let recipe = recipe(&self.snapshot)?;
        let sections = self.sections(&recipe)?;
        // What is typed comes later, and so overrides these.
        let mut settings = Vec::new();
        for (option, value) in recalled(&recipe) {
            let is_set = |name: &str| self.options.sets(name);
            match SNAPSHOT_OPTIONS.iter().find(|&&(it, _)| it == option) {
                Some((_, name)) if std::env::var_os(name).is_some() => {}
                Some((_, name)) => settings.push(Setting { name: name.into(), value: Some(value.into()) }),
                None if option == "genv" && !is_set(value) => settings.push(Setting::read(value.into())?),
                None => self.options.survive_failures |= option == "survive-failures",
            }
        }
        let path = self.snapshot.canonicalize().map_err(|cause| cause.to_string())?;
        self.options.variables.push(Setting { name: RESUME.into(), value: Some(path.into()) });
        self.options.genvlist.splice(..0, settings);
        super::launch(&self.options, sections)
    }

    fn sections(&self, recipe: &Recipe) -> Result<Vec<Section>, String> {
        let mut programs = Vec::from_iter(recipe.programs.iter().map(|program| {
            (Vec::from_iter([&program.path].into_iter().chain(&program.arguments).cloned()), program.ranks)
        }));
        if !self.command.is_empty() {
            programs = vec![(self.command.clone(), programs.iter().map(|(_, ranks)| ranks).sum())];
        }
        match programs.len() {
            0 => return Err("the snapshot names no program; give one after --".into()),
            count @ 2.. if self.ranks.is_some() => {
                return Err(format!(
                    "the job has {count} programs, so -n cannot say how many ranks each gets"
                ));
            }
            _ => {}
        }
        let is_counted = programs.len() > 1 || !self.options.counts_ranks();
        let mut directories =
            recalled(recipe).filter(|&(option, _)| option == "wdir").map(|(_, it)| it.into());
        let section = |(command, ranks)| Section {
            ranks: self.ranks.or(is_counted.then_some(ranks)),
            host: self.host.clone(),
            wdir: self.wdir.clone().or(directories.next()).or_else(|| Some(recipe.directory.clone().into())),
            env: Vec::new(),
            envlist: Vec::new(),
            command,
        };
        Ok(programs.into_iter().map(section).collect())
    }
}

/// The options that the recipe holds, each with its value.
fn recalled(recipe: &Recipe) -> impl Iterator<Item = (&str, &str)> {
    let options = recipe.options.iter().map(|option| option.trim_start_matches('-'));
    options.map(|option| option.split_once('=').unwrap_or((option, "")))
}

/// That of the newest snapshot whose manifest is sound. The ranks tell of those that they step past.
fn recipe(path: &Path) -> Result<Recipe, String> {
    let mut damages = Vec::new();
    for snapshot in resumable(path).map_err(|error| error.to_string())? {
        match Manifest::read(&snapshot) {
            Ok(manifest) => return Ok(manifest.recipe),
            Err(error) if error.kind() == ErrorKind::Damaged => damages.push(error.to_string()),
            Err(error) => return Err(error.to_string()),
        }
    }
    Err(format!("no sound snapshot is left: {}", damages.join("; ")))
}
