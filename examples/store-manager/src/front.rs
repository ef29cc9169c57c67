//! The front end. Like many, it hides what a role should not use, and checks nothing.

use std::io::{self, IsTerminal, Write};

use anyhow::{Error, Result, bail};
use difc_guest::Client;

use crate::inventory::InventoryClient;

const FOR_ALL: &str = "list | sell ITEM | login USER | logout | quit";
const HIDDEN: &str = "stock ITEM COUNT | remove ITEM | history | wipe";

struct Front {
    anonymous: Client,
    inventory: InventoryClient,
    shows_all: bool,
}

impl Front {
    fn obey(&mut self, words: &[&str]) -> Result<()> {
        let inventory = &self.inventory;
        let mut out = io::stdout();
        match *words {
            [] => {}
            ["help"] if self.shows_all => writeln!(out, "{FOR_ALL} | {HIDDEN}")?,
            ["help"] => writeln!(out, "{FOR_ALL}")?,
            ["list"] => {
                for (item, count) in inventory.list()? {
                    writeln!(out, "{count:>6} {item}")?;
                }
            }
            ["sell", item] => inventory.sell(item)?.map_err(Error::msg)?,
            ["stock", item, count] => inventory.stock(item, count.parse()?)?.map_err(Error::msg)?,
            ["remove", item] => inventory.remove(item)?.map_err(Error::msg)?,
            ["history"] => writeln!(out, "{}", inventory.history()?.join("\n"))?,
            ["wipe"] => inventory.wipe()?.map_err(Error::msg)?,
            ["login", user] => {
                let client = self.anonymous.clone().with_credentials(user, password()?);
                (self.inventory, self.shows_all) = (client.into(), true);
            }
            ["logout"] => (self.inventory, self.shows_all) = (self.anonymous.clone().into(), false),
            _ => bail!("unknown command; try `help`"),
        }
        Ok(())
    }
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
    let anonymous: Client = difc_guest::client("inventory")?;
    let mut front = Front {
        inventory: anonymous.clone().into(),
        anonymous,
        shows_all: false,
    };
    loop {
        if io::stdin().is_terminal() {
            eprint!("store> ");
        }
        let Some(line) = read_line()?.filter(|line| line.trim() != "quit") else {
            return Ok(());
        };
        if let Err(error) = front.obey(&Vec::from_iter(line.split_whitespace())) {
            writeln!(io::stdout(), "error: {error}")?;
        }
    }
}
