//! The service that every domain of the soak runs.

use std::error::Error;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use difc_guest::{Buffer, Right};
use difc_guest_sys::run::{self, FileMode};
use difc_guest_sys::wire::{Access, Reply, Request};
use fastrand::Rng;
use nix::sys::resource::{Resource, setrlimit};
use serde::{Deserialize, Serialize};

use crate::acts::{self, Act, ask, tell};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    /// No other task has the same.
    pub text: String,
    /// So that faults find calls in progress.
    pub nap_micros: u16,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub text: String,
    /// How many tasks the instance had before.
    pub earlier: u64,
}

pub fn answer_to(text: &str) -> String {
    format!("re: {text}")
}

/// How a task is passed on.
#[derive(Debug, Serialize, Deserialize)]
pub enum Way {
    Call(String),
    Region(String),
    Child,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Mischief {
    Act(Act),
    /// Keeps writing all over its channels, from a thread.
    Noise(u64),
    /// Asks the monitor one thing after another, and counts them in the region `board`.
    Flood(u64),
    /// Prints, and makes a routed call. The monitor starts a thread for the first of each.
    NeedThreads,
    LimitDescriptors(u64),
    LimitAddressSpace,
    /// Goes past its `memory`, and waits for the end.
    Bloat,
    /// Fills its scratch folder, and its standard output, with at most a few megabytes.
    FillDisk,
}

#[difc_guest::service]
pub trait Hand {
    fn work(&mut self, task: &Task) -> Answer;
    fn read(&mut self, text: Buffer) -> Answer;
    fn pass_on(&mut self, task: &Task, way: Way) -> Result<Answer, String>;
    fn misbehave(&mut self, mischief: Mischief) -> Result<(), String>;
    /// The same, under a deadline that it will miss.
    fn hurry(&mut self, mischief: Mischief) -> Result<(), String>;
}

struct Tasks(u64);

impl Hand for Tasks {
    fn work(&mut self, task: &Task) -> Answer {
        std::thread::sleep(Duration::from_micros(task.nap_micros.into()));
        if task.nap_micros % 8 == 1 {
            // It may fail in a shortage.
            let _ = make_a_routed_call();
        }
        self.0 += 1;
        Answer {
            text: answer_to(&task.text),
            earlier: self.0 - 1,
        }
    }

    fn read(&mut self, text: Buffer) -> Answer {
        // If the caller has ended, the block may be another's by now.
        let text = String::from_utf8_lossy(&text.to_vec().unwrap()).into();
        let nap_micros = 0;
        self.work(&Task { text, nap_micros })
    }

    fn pass_on(&mut self, task: &Task, way: Way) -> Result<Answer, String> {
        let answer = || match way {
            Way::Call(domain) => difc_guest::client::<HandClient>(&domain)?.work(task),
            Way::Region(domain) => {
                let block = difc_guest::region("heap")?.alloc_copy(task.text.as_bytes())?;
                difc_guest::client::<HandClient>(&domain)?.read(block.clone())
            }
            Way::Child => through_a_child(&difc_guest::runtime()?, task),
        };
        answer().map_err(|error| error.to_string())
    }

    fn misbehave(&mut self, mischief: Mischief) -> Result<(), String> {
        commit(mischief).map_err(|error| error.to_string())
    }

    fn hurry(&mut self, mischief: Mischief) -> Result<(), String> {
        self.misbehave(mischief)
    }
}

pub fn serve() -> difc_guest::Result<()> {
    difc_guest::serve(HandServer(Tasks(0)))
}

/// Half of the children are joined, and the others dropped.
pub fn through_a_child(runtime: &difc_guest::Runtime, task: &Task) -> difc_guest::Result<Answer> {
    let child = runtime.spawn("child").start()?;
    let answer = child.client::<HandClient>()?.work(task)?;
    if task.text.len().is_multiple_of(2) {
        child.join()?;
    }
    Ok(answer)
}

fn make_a_routed_call() -> std::io::Result<()> {
    fs::set_permissions(std::env::temp_dir(), Permissions::from_mode(0o700))
}

fn commit(mischief: Mischief) -> Result<(), Box<dyn Error>> {
    match mischief {
        Mischief::Act(act) => drop(acts::perform(act)?),
        Mischief::Noise(seed) => make_noise(Rng::with_seed(seed))?,
        Mischief::Flood(seed) => flood(Rng::with_seed(seed))?,
        Mischief::LimitDescriptors(most) => setrlimit(Resource::RLIMIT_NOFILE, most, most)?,
        Mischief::NeedThreads => writeln!(std::io::stdout()).and(make_a_routed_call())?,
        Mischief::LimitAddressSpace => setrlimit(Resource::RLIMIT_AS, 0, 0)?,
        Mischief::Bloat => {
            let _held = std::hint::black_box(vec![1_u8; 64 << 20]);
            std::thread::sleep(crate::support::LONG);
        }
        Mischief::FillDisk => {
            let block = vec![b'\n'; 2 << 20];
            let _ = fs::write(std::env::temp_dir().join("full"), &block);
            std::io::stdout().write_all(&block[..4096])?;
        }
    }
    Ok(())
}

fn make_noise(mut dice: Rng) -> Result<(), Box<dyn Error>> {
    let maps = fs::read_to_string("/proc/self/maps")?;
    let line = maps.lines().find(|line| line.contains("difc-channel"));
    let start = usize::from_str_radix(line.unwrap().split('-').next().unwrap(), 16)?;
    std::thread::spawn(move || {
        loop {
            // Small numbers pass for sequence numbers, and small lengths for messages.
            let word = [dice.u64(..), dice.u64(..16), dice.u64(..900) << 32][dice.usize(..3)];
            // SAFETY: within the first page of a channel, which stays mapped.
            unsafe {
                (start as *mut u64)
                    .add(dice.usize(..128))
                    .write_volatile(word)
            };
            if dice.u8(..) == 0 {
                std::thread::yield_now();
            }
        }
    });
    Ok(())
}

fn flood(mut dice: Rng) -> Result<(), Box<dyn Error>> {
    let board = difc_guest::region("board")?.buffer();
    let (steady, _channel) = acts::link("steady")?;
    let (mut name, path) = (String::new(), std::env::current_dir()?.join("files/a"));
    let path = path.into_os_string().into_encoded_bytes();
    loop {
        let request = match dice.u8(..64) {
            0 => Request::Run(run::Request::Spawn {
                domain: "cat".into(),
                options: Vec::new(),
            }),
            1..8 => Request::Regions { from: 0 },
            8..16 => Request::Overdue { instance: steady },
            16..24 => Request::Connect {
                domain: "steady".into(),
                slots: vec![0],
            },
            24..32 => Request::Run(run::Request::CreateRegion {
                label: Default::default(),
                size: 1 << 20,
            }),
            32..40 => Request::Run(run::Request::Map {
                name: name.clone(),
                right: Right::ReadWrite,
            }),
            40..44 => Request::Run(run::Request::DestroyRegion { name: name.clone() }),
            44..48 => Request::Run(run::Request::CreateTag),
            48..52 => Request::Run(run::Request::CreateCommunicator { two_way: true }),
            52..56 => Request::Run(run::Request::OpenFile {
                path: path.clone(),
                mode: FileMode::Read,
            }),
            56..60 => Request::Run(run::Request::Stage {
                offset: 0,
                bytes: vec![0; 1000],
            }),
            _ => {
                // These are not answered, so they pile up.
                let (address, access) = (board.as_ptr().addr(), Access::Write);
                (0..50).try_for_each(|_| tell(&Request::Violation { address, access }))?;
                continue;
            }
        };
        if let (Reply::Run(run::Reply::Name(made)), _) = ask(&request)?
            && matches!(request, Request::Run(run::Request::CreateRegion { .. }))
        {
            name = made;
        }
        board.set(0, board.load(0)? + 1)?;
    }
}
