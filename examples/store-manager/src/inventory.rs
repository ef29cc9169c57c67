//! The only code that touches the data. Each mark puts a function in the domain of its level, and it has no checks of roles.

use std::collections::BTreeMap;

use anyhow::{Context, Error, Result, ensure};
use difc_monitor::isolate;

use crate::files::{load, save};

const STOCK: &str = "stock/items.json";
const HISTORY: &str = "history/changes.json";
const KEPT_CHANGES: usize = 1000;

type Items = BTreeMap<String, u32>;

#[isolate]
#[level("employee")]
pub fn list() -> Result<Items, String> {
    load(STOCK).map_err(|error| error.to_string())
}

#[isolate]
#[level("employee")]
pub fn sell(item: &str) -> Result<(), String> {
    change(&format!("sold one {item}"), |items| {
        let count = items.get_mut(item).context("there is no such item")?;
        *count = count.checked_sub(1).context("it is sold out")?;
        Ok(())
    })
}

#[isolate(pam = "store-manager")]
#[level("manager")]
pub fn stock(item: &str, count: u32) -> Result<(), String> {
    change(&format!("set {item} to {count}"), |items| {
        ensure!(
            item.len() <= 80 && !item.contains(char::is_control),
            "that is no name for an item"
        );
        items.insert(item.into(), count);
        Ok(())
    })
}

#[isolate(pam = "store-manager")]
#[level("manager")]
pub fn remove(item: &str) -> Result<(), String> {
    change(&format!("removed {item}"), |items| {
        items
            .remove(item)
            .map(drop)
            .context("there is no such item")
    })
}

#[isolate(pam = "store-admin")]
#[level("admin")]
pub fn history() -> Result<Vec<String>, String> {
    load(HISTORY).map_err(|error| error.to_string())
}

#[isolate(pam = "store-admin")]
#[level("admin")]
pub fn wipe() -> Result<(), String> {
    let attempt = || {
        append("admin", &signed("wiped the inventory"))?;
        clear()?.map_err(Error::msg)
    };
    attempt().map_err(|error| error.to_string())
}

/// The admin's domain has no access to the stock, so `wipe` calls down to this.
#[isolate]
#[level("manager")]
fn clear() -> Result<(), String> {
    save(STOCK, &Items::new(), || Ok(())).map_err(|error| error.to_string())
}

/// The lower levels add to the history through this, and cannot read it.
#[isolate(runs_at = "admin", max_message = "4KiB")]
#[level("employee")]
fn record(line: &str) -> Result<(), String> {
    let caller = difc_guest::caller();
    let level = caller.as_ref().and_then(|caller| caller.domain());
    append(level.unwrap_or_default(), line).map_err(|error| error.to_string())
}

// The rest have no mark, so they run where their callers do.

fn append(level: &str, line: &str) -> Result<()> {
    ensure!(!line.contains(char::is_control), "that is not one line");
    let mut lines: Vec<String> = load(HISTORY)?;
    lines.push(format!("[{level}] {line}"));
    lines.drain(..lines.len().saturating_sub(KEPT_CHANGES));
    save(HISTORY, &lines, || Ok(()))
}

fn signed(what: &str) -> String {
    let user = difc_guest::caller().and_then(|caller| caller.user());
    format!("{} {what}", user.as_deref().unwrap_or("an employee"))
}

/// Makes a change, which takes effect only once it is in the history.
fn change(what: &str, change: impl FnOnce(&mut Items) -> Result<()>) -> Result<(), String> {
    let attempt = || {
        let mut items = load(STOCK)?;
        change(&mut items)?;
        save(STOCK, &items, || record(&signed(what))?.map_err(Error::msg))
    };
    attempt().map_err(|error| error.to_string())
}
