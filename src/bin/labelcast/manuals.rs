//! `labelcast completions` and `labelcast man`, both made from the definitions of the flags.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::exit::{BadUsage, OutputFailed};

/// Print a script that completes commands and flags in a shell
#[derive(clap::Args)]
pub struct CompletionsArgs {
    shell: Shell,
}

/// Print a manual page, or write them all to a directory
#[derive(clap::Args)]
pub struct ManArgs {
    /// Such as serve [default: the page that lists the commands]
    command: Option<String>,
    /// Write labelcast.1, and a page for each command, into this directory
    #[arg(long, value_name = "DIR", conflicts_with = "command")]
    directory: Option<PathBuf>,
}

pub fn completions(args: &CompletionsArgs, mut cli: Command) -> Result<()> {
    // The generator panics if a write fails, so it gets a buffer.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut cli, env!("CARGO_BIN_NAME"), &mut script);
    Ok(io::stdout().write_all(&script).map_err(OutputFailed)?)
}

pub fn man(args: &ManArgs, cli: Command) -> Result<()> {
    if let Some(directory) = &args.directory {
        return fs::create_dir_all(directory)
            .and_then(|()| clap_mangen::generate_to(cli, directory))
            .with_context(|| format!("cannot write to {}", directory.display()));
    }
    let mut cli = cli.disable_help_subcommand(true);
    cli.build();
    let page = match &args.command {
        None => &cli,
        Some(name) => cli.find_subcommand(name).ok_or_else(|| {
            BadUsage(format!("there is no command {name:?}; labelcast --help lists them"))
        })?,
    };
    Ok(Man::new(page.clone()).render(&mut io::stdout().lock()).map_err(OutputFailed)?)
}
