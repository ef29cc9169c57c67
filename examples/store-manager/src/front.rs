//! The front end. Like many, it hides what a role should not use, and checks nothing.

use std::io::{self, IsTerminal, Write};

use anyhow::{Error, Result, bail};
use difc_monitor::with_credentials;

use crate::inventory;

const FOR_ALL: &str = "list | sell ITEM | login USER | logout | quit";
const HIDDEN: &str = "stock ITEM COUNT | remove ITEM | history | wipe";

/// A name and a password.
type Login = Option<(String, String)>;

fn obey(words: &[&str], login: &mut Login) -> Result<()> {
    let mut out = io::stdout();
    match *words {
        [] => {}
        ["help"] if login.is_some() => writeln!(out, "{FOR_ALL} | {HIDDEN}")?,
        ["help"] => writeln!(out, "{FOR_ALL}")?,
        ["list"] => {
            for (item, count) in inventory::list()?.map_err(Error::msg)? {
                writeln!(out, "{count:>6} {item}")?;
            }
        }
        ["sell", item] => inventory::sell(item)?.map_err(Error::msg)?,
        ["stock", item, count] => inventory::stock(item, count.parse()?)?.map_err(Error::msg)?,
        ["remove", item] => inventory::remove(item)?.map_err(Error::msg)?,
        ["history"] => writeln!(
            out,
            "{}",
            inventory::history()?.map_err(Error::msg)?.join("\n")
        )?,
        ["wipe"] => inventory::wipe()?.map_err(Error::msg)?,
        ["login", user] => *login = Some((user.into(), password()?)),
        ["logout"] => *login = None,
        _ => bail!("unknown command; try `help`"),
    }
    Ok(())
}

fn password() -> io::Result<String> {
    if io::stdin().is_terminal() {
        return rpassword::prompt_password("password: ");
    }
    read_line().map(Option::unwrap_or_default)
}

fn read_line() -> io::Result<Option<String>> {
    io::stdin().lines().next().transpose()
}

pub fn run() -> Result<()> {
    let mut login = Login::None;
    loop {
        if io::stdin().is_terminal() {
            eprint!("store> ");
        }
        let Some(line) = read_line()?.filter(|line| line.trim() != "quit") else {
            return Ok(());
        };
        let words = Vec::from_iter(line.split_whitespace());
        let (user, password) = login.clone().unwrap_or_default();
        if let Err(error) = with_credentials(&user, password, || obey(&words, &mut login)) {
            writeln!(io::stdout(), "error: {error}")?;
        }
    }
}
