//! `gzip -dc`, with zlib in a domain that can only compute. This file is the trusted side.

mod zlib;

use std::io::{self, BufRead, BufReader, Write};
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use difc_guest::Buffer;
use difc_monitor::{Application, Monitor};
use serde::{Deserialize, Serialize};

const INPUT_BYTES: usize = 128 << 10;
const OUTPUT_BYTES: usize = 512 << 10;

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
    if error
        .downcast_ref::<io::Error>()
        .is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe)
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

    let mut stdin = BufReader::with_capacity(INPUT_BYTES, io::stdin());
    let mut copy = vec![0; OUTPUT_BYTES];
    let mut between_members = false;
    loop {
        let chunk = stdin.fill_buf().context("cannot read the input")?;
        let length = chunk.len();
        if length == 0 {
            ensure!(between_members, "unexpected end of input");
            return Ok(io::stdout().flush()?);
        }
        input.write(0, chunk)?;
        let mut at = 0;
        while at < length {
            // Tape archives are padded with zeros after the last member.
            if between_members && chunk[at] == 0 {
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
            let produced = copy
                .get_mut(..progress.produced)
                .context("zlib claims too much output")?;
            output.read(0, produced)?;
            io::stdout()
                .write_all(produced)
                .context("cannot write the output")?;
            at += progress.consumed;
            between_members = progress.member_ended;
        }
        stdin.consume(length);
    }
}
