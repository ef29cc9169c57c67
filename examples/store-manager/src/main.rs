//! One inventory with three roles. This binary is both of the domains in `app.toml`.

mod front;
mod inventory;

fn main() -> anyhow::Result<()> {
    difc_guest::dispatch([("front", front::run), ("inventory", inventory::serve)]);
    anyhow::bail!("start this with the `run` script beside its policy")
}
