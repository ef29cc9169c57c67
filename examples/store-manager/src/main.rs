//! One inventory with three roles. This binary is every domain in `app.toml`, and `main` runs only in the front end.

mod files;
mod front;
mod inventory;

fn main() -> anyhow::Result<()> {
    difc_guest::dispatch([("front", front::run)]);
    anyhow::ensure!(
        std::env::args_os().skip(1).eq(["policy"]),
        "start this with the `run` script beside its policy, or print that policy with `store-manager policy`"
    );
    let policy = difc_monitor::partitioned_policy(include_str!("../base.toml"))?;
    print!(
        "# Made by `store-manager policy`, from base.toml and the marks in src/inventory.rs.\n{policy}"
    );
    Ok(())
}
