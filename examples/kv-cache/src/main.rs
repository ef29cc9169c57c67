//! One binary is the launcher, the dispatcher and the workers.

use anyhow::ensure;
use clap::Parser;
use difc_monitor::{Application, RunOptions};
use difc_policy::{Diagnostic, Vars};
use kv_cache::{dispatcher, policy, worker};

/// Speaks the memcached text protocol on loopback, with a tenant for each port.
#[derive(Parser)]
struct Arguments {
    /// Run everything in one unconfined process, as a baseline
    #[arg(long)]
    unpartitioned: bool,
    /// A port for each tenant. 0 picks a free one.
    #[arg(required_unless_present = "heap")]
    ports: Vec<u16>,
    /// Be the worker for this region
    #[arg(long, hide = true)]
    heap: Option<String>,
}

fn main() -> anyhow::Result<()> {
    difc_guest::dispatch([("dispatcher", || {
        dispatcher::partitioned(&Arguments::parse().ports)
    })]);
    let arguments = Arguments::parse();
    match arguments.heap {
        Some(heap) => worker::serve(&heap)?,
        None if arguments.unpartitioned => dispatcher::unpartitioned(&arguments.ports)?,
        None => launch(&arguments.ports)?,
    }
    Ok(())
}

/// What `difc run` does, for a policy with these ports.
fn launch(ports: &[u16]) -> anyhow::Result<()> {
    // A policy names its ports, so a 0 has to be settled first.
    let ports = Vec::from_iter(dispatcher::listen(ports)?.into_iter().map(|(port, _)| port));
    let mut vars = Vars::new();
    vars.set("program", std::env::current_exe()?);
    let application = Application::parse(&policy::for_ports(&ports)?.to_string(), "/", &vars)?;
    let report = |warning: Diagnostic| eprintln!("{}", warning.message);
    let status = application.run(&RunOptions::default(), report)?;
    ensure!(status.success(), "the dispatcher ended with {status}");
    Ok(())
}
