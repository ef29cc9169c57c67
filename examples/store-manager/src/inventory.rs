//! The only code that touches the data. It has no checks of roles in it.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

#[difc_guest::service]
pub trait Inventory {
    #[level("employee")]
    fn list(&mut self) -> BTreeMap<String, u32>;
    #[level("employee")]
    fn sell(&mut self, item: &str) -> Result<(), String>;
    #[level("manager")]
    fn stock(&mut self, item: &str, count: u32) -> Result<(), String>;
    #[level("manager")]
    fn remove(&mut self, item: &str) -> Result<(), String>;
    #[level("admin")]
    fn history(&mut self) -> Vec<String>;
    #[level("admin")]
    fn wipe(&mut self) -> Result<(), String>;
}

const FILE: &str = "inventory.json";
const KEPT_CHANGES: usize = 1000;

type Items = BTreeMap<String, u32>;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Books {
    items: Items,
    history: Vec<String>,
}

struct Store {
    folder: PathBuf,
    books: Books,
}

impl Store {
    /// Makes a change and saves it, or does neither.
    fn change(
        &mut self,
        what: String,
        change: impl FnOnce(&mut Items) -> Result<()>,
    ) -> Result<(), String> {
        let attempt = || -> Result<Books> {
            let mut books = self.books.clone();
            change(&mut books.items)?;
            let user = difc_guest::caller().and_then(|caller| caller.user());
            books.history.push(format!(
                "{} {what}",
                user.as_deref().unwrap_or("an employee")
            ));
            books
                .history
                .drain(..books.history.len().saturating_sub(KEPT_CHANGES));

            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(&serde_json::to_vec_pretty(&books)?)?;
            file.as_file().sync_all()?;
            file.persist(self.folder.join(FILE))?;
            Ok(books)
        };
        self.books = attempt().map_err(|error| error.to_string())?;
        Ok(())
    }
}

impl Inventory for Store {
    fn list(&mut self) -> Items {
        self.books.items.clone()
    }

    fn sell(&mut self, item: &str) -> Result<(), String> {
        self.change(format!("sold one {item}"), |items| {
            let count = items.get_mut(item).context("there is no such item")?;
            *count = count.checked_sub(1).context("it is sold out")?;
            Ok(())
        })
    }

    fn stock(&mut self, item: &str, count: u32) -> Result<(), String> {
        self.change(format!("set {item} to {count}"), |items| {
            ensure!(
                item.len() <= 80 && !item.contains(char::is_control),
                "that is no name for an item"
            );
            items.insert(item.into(), count);
            Ok(())
        })
    }

    fn remove(&mut self, item: &str) -> Result<(), String> {
        self.change(format!("removed {item}"), |items| {
            items
                .remove(item)
                .map(drop)
                .context("there is no such item")
        })
    }

    fn history(&mut self) -> Vec<String> {
        self.books.history.clone()
    }

    fn wipe(&mut self) -> Result<(), String> {
        self.change("wiped the inventory".into(), |items| {
            items.clear();
            Ok(())
        })
    }
}

pub fn serve() -> Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).context("no folder is given")?);
    let books = match std::fs::read(folder.join(FILE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Books::default(),
        text => serde_json::from_slice(&text?).context("the inventory's file is damaged")?,
    };
    Ok(difc_guest::serve(InventoryServer(Store { folder, books }))?)
}
