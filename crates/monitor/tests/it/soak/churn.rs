//! Makes and destroys all that can be made at run time, in a host and in a domain, and looks for growth.

use std::io::Read;
use std::time::{Duration, Instant};

use difc_guest::{Buffer, End, Error, KeyedPool, Label, Region, Runtime, StreamReader};
use difc_monitor::{Application, Monitor};

use super::host::until;
use super::process::{Process, seats_of};
use super::setting;

const POLICY: &str = "version = 1
    host = { calls = ['churner', 'spectator'], spawns = ['spectator'] }
    domains.churner = { exec = 'self', entries = { touch = {}, churn = {}, length = {} } }
    [domains.spectator]
    exec = 'self'
    start = 'on-demand'
    params = ['id']
    pool.max_instances = 2
    stderr = 'host'
    entries = { touch = {}, length = {} }";

/// Each phase has to fill the logs and tables that are bounded, the longest of which has 1,024 entries.
const ROUNDS: usize = 1100;

#[difc_guest::service]
trait Churner {
    fn touch(&mut self, buffer: Buffer) -> u8;
    fn churn(&mut self);
    fn length(&mut self, input: StreamReader) -> usize;
}

impl Churner for () {
    fn touch(&mut self, buffer: Buffer) -> u8 {
        buffer.get(0).unwrap()
    }

    fn churn(&mut self) {
        let run = difc_guest::runtime().unwrap();
        with_region(&run, &Label::default(), difc_guest::region, |_| ());
        run.destroy_communicator(&post(&run)).unwrap();
    }

    fn length(&mut self, mut input: StreamReader) -> usize {
        (0..4).for_each(|_| eprintln!("reading"));
        input.read_to_end(&mut Vec::new()).unwrap()
    }
}

pub fn serve() -> difc_guest::Result<()> {
    difc_guest::serve(ChurnerServer(()))
}

fn with_region(
    run: &Runtime,
    label: &Label,
    open: impl Fn(&str) -> difc_guest::Result<Region>,
    use_it: impl Fn(Buffer),
) {
    let name = run.create_region(64 << 10, label).unwrap();
    let block = open(&name).unwrap().alloc_copy(&[7; 4096]).unwrap();
    use_it(block.clone());
    run.destroy_region(&name).unwrap();
    assert!(matches!(open(&name), Err(Error::Denied(_))) && block.get::<u8>(0).unwrap() == 0);
}

/// A message that nobody fetches.
fn post(run: &Runtime) -> String {
    let name = run.create_one_way().unwrap();
    run.open_communicator(&name, End::Write)
        .unwrap()
        .send(&[0; 1000])
        .unwrap();
    name
}

fn round(monitor: &Monitor, pool: &KeyedPool<ChurnerClient>, number: usize) {
    let (run, churner) = (
        monitor.runtime(),
        monitor.client::<ChurnerClient>("churner").unwrap(),
    );
    with_region(
        &run,
        &Label::default(),
        |name| monitor.region(name),
        |buffer| assert_eq!(churner.touch(buffer).unwrap(), 7),
    );
    churner.churn().unwrap();
    (0..4).for_each(|_| run.destroy_tag(&run.create_tag().unwrap()).unwrap());
    post(&run);
    let (writer, reader) = difc_guest::stream().unwrap();
    writer.finish().unwrap();
    assert_eq!(
        pool.get(&(number / 64).to_string()).length(reader).unwrap(),
        0
    );
}

pub fn live() {
    let monitor =
        Monitor::start(&Application::parse(POLICY, ".", &Default::default()).unwrap()).unwrap();
    let (pool, rounds) = (
        monitor.pool("spectator").unwrap(),
        setting::<usize>("SOAK_FAULTS").map_or(ROUNDS, |count| count.max(ROUNDS)),
    );
    // The median time of a round.
    let phase = |numbers: std::ops::Range<usize>| {
        let mut times = Vec::from_iter(numbers.map(|number| {
            let start = Instant::now();
            round(&monitor, &pool, number);
            start.elapsed()
        }));
        times.sort();
        times[times.len() / 2]
    };
    phase(0..ROUNDS);
    let processes = [Process::this(), seats_of("churner").remove(0).first];
    let before = processes
        .each_ref()
        .map(|process| (process.holdings(), process.private_kib()));
    let [early, _, late]: [Duration; 3] = [
        phase(ROUNDS..ROUNDS + 200),
        phase(2 * ROUNDS..2 * ROUNDS + rounds),
        phase(0..200),
    ];
    for (process, (holdings, kib)) in processes.iter().zip(before) {
        until(
            "it holds no more than before",
            || process.holdings(),
            |now| now.is_within(holdings, 16),
        );
        assert!(
            process.private_kib() < kib + 2048,
            "{kib} KiB became {}",
            process.private_kib()
        );
    }
    println!("churn: a round took {early:?} at first, and {late:?} after {rounds} more");
    // Time is judged only in a soak that is run by itself.
    assert!(setting::<usize>("SOAK_FAULTS").is_none() || late < 2 * early);
}
