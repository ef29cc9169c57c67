//! `gzip -dc`, with zlib in a domain that can only compute. This file is the trusted side.

mod zlib;

use std::io;
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use difc_guest::{Buffer, Error};
use difc_monitor::{Application, Monitor};
use serde::{Deserialize, Serialize};

const INPUT_BYTES: usize = 256 << 10;
const OUTPUT_BYTES: usize = 1 << 20;

#[difc_guest::service]
trait Inflate {
    /// Goes on with the stream until `input` is used up, `output` is full or a member ends.
    fn inflate(&mut self, input: Buffer, output: Buffer) -> Result<Progress, String>;
}

#[derive(Serialize, Deserialize)]
struct Progress {
    consumed: usize,
    produced: usize,
    member_ended: bool,
}

fn main() -> ExitCode {
    difc_guest::dispatch([("zlib", zlib::serve)]);
    let Err(error) = filter() else {
        return ExitCode::SUCCESS;
    };
    if !matches!(error.downcast_ref(), Some(Error::Os(it)) if it.kind() == io::ErrorKind::BrokenPipe)
    {
        eprintln!("gunzip: {error:#}");
    }
    ExitCode::FAILURE
}

fn filter() -> anyhow::Result<()> {
    let application = Application::parse(include_str!("../app.toml"), ".", &Default::default())?;
    let monitor = Monitor::start(&application)?;
    let zlib: InflateClient = monitor.client("zlib")?;
    let buffers = monitor.region("buffers")?;
    let (input, output) = (buffers.alloc(INPUT_BYTES)?, buffers.alloc(OUTPUT_BYTES)?);

    let mut between_members = false;
    loop {
        let length = input
            .read_from(io::stdin())
            .context("cannot read the input")?;
        if length == 0 {
            ensure!(between_members, "unexpected end of input");
            return Ok(());
        }

        let mut at = 0;
        while at < length {
            // Tape archives are padded with zeros after the last member.
            if between_members && input.get::<u8>(at)? == 0 {
                at += 1;
                continue;
            }
            // What the domain says is only a claim, and its text may be meant for our terminal.
            let progress = zlib
                .inflate(input.slice(at..length)?, output.clone())?
                .map_err(|problem| anyhow!("damaged input: {}", problem.escape_debug()))?;
            ensure!(
                progress.consumed <= length - at,
                "zlib claims too much input"
            );
            ensure!(
                progress.consumed > 0 || progress.produced > 0,
                "zlib is stuck"
            );
            let produced = output
                .slice(..progress.produced)
                .context("zlib claims too much output")?;
            produced
                .write_to(io::stdout())
                .context("cannot write the output")?;
            at += progress.consumed;
            between_members = progress.member_ended;
        }
    }
}
