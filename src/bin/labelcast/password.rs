//! `labelcast hash-password`: the bcrypt hash that the configuration file takes.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use anyhow::{Context, Result, ensure};

use crate::exit::OutputFailed;

/// bcrypt ignores whatever follows.
const PASSWORD_BYTES_MAX: usize = 72;

/// Print the bcrypt hash of a password, for a user in the configuration file
///
/// The password is asked for on a terminal, and is otherwise the first line of standard input.
#[derive(clap::Args)]
pub struct Args {
    /// Each step doubles the time that a login, or a guess, takes
    #[arg(long, default_value_t = 11, value_parser = clap::value_parser!(u32).range(4..=31))]
    cost: u32,
}

pub fn run(args: &Args) -> Result<()> {
    let password = if io::stdin().is_terminal() { prompt()? } else { first_line()? };
    ensure!(!password.is_empty(), "the password is empty; type one, or pipe it in");
    ensure!(
        password.len() <= PASSWORD_BYTES_MAX,
        "bcrypt reads only {PASSWORD_BYTES_MAX} bytes of a password; choose a shorter one"
    );
    let hash = bcrypt::hash(password, args.cost)?;
    Ok(writeln!(io::stdout(), "{hash}").map_err(OutputFailed)?)
}

fn prompt() -> Result<String> {
    let ask = |prompt| rpassword::prompt_password(prompt).context("cannot read the terminal");
    let password = ask("Password: ")?;
    ensure!(password == ask("Again: ")?, "the passwords differ; try again");
    Ok(password)
}

fn first_line() -> Result<String> {
    let mut line = String::new();
    let read = io::stdin().lock().take(1024).read_line(&mut line);
    read.context("cannot read a line of UTF-8 from standard input")?;
    Ok(line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}
