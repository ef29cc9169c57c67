//! The part of a row that any design has to do, in plain C: `floors.c` and `loops.c`.

use std::fs;

use anyhow::Result;
use difc_monitor::Application;
use tempfile::TempDir;

use crate::Subject;
use crate::starts::{command, folder_with, nanoseconds, run};

/// With this argument, this binary only writes a byte.
pub const ONE_BYTE: &str = "one-byte";

struct Floors {
    folder: TempDir,
    /// The paths of difc's system set, with spaces between them.
    system: String,
}

impl Floors {
    fn build() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        for (name, code) in [
            ("floors", include_str!("floors.c")),
            ("loops", include_str!("loops.c")),
        ] {
            fs::write(folder.path().join(name).with_extension("c"), code)?;
            run(command(&format!("cc -O2 -pthread {name}.c -o {name}")).current_dir(&folder))?;
        }

        let policy = "version = 1\ndomains.a.exec = ['true']";
        let application = Application::parse(policy, "/", &Default::default())?;
        let roots = application.analysis().spec().system.iter();
        let present = roots.map(|it| &it.root).filter(|root| root.exists());
        let system = Vec::from_iter(present.map(|root| root.display().to_string())).join(" ");
        Ok(Self { folder, system })
    }

    fn program(&self) -> String {
        format!("{}/floors", self.folder.path().display())
    }

    /// Runs the command that `words` gives for a count, and takes the time that it prints.
    fn timing(self, words: impl Fn(&Self, u64) -> String + 'static) -> Subject {
        Box::new(move |count| nanoseconds(command(&words(&self, count)).current_dir(&self.folder)))
    }
}

/// `work`, with `floors run` or `floors view` as its launcher.
pub fn launching(mode: &str, work: impl Fn(&str) -> Result<Subject>) -> Result<Subject> {
    let floors = Floors::build()?;
    let mut subject = work(&format!("{} {mode} {} --", floors.program(), floors.system))?;
    Ok(Box::new(move |count| {
        let _kept = &floors;
        subject(count)
    }))
}

/// A server of the examples with no domains, under `floors run`.
pub fn serving(program: &str, work: fn(&str) -> Result<Subject>) -> Result<Subject> {
    let path = folder_with(program)?.join(program);
    launching(&format!("run {}", path.display()), |launcher| {
        work(&format!("{launcher} {program} --unpartitioned"))
    })
}

/// Executes this binary, as difc and procspawn do.
pub fn spawn() -> Result<Subject> {
    let this = std::env::current_exe()?;
    Ok(Floors::build()?.timing(move |floors, count| {
        let (program, system, this) = (floors.program(), &floors.system, this.display());
        format!("{program} spawn {count} {system} {this} -- {this} {ONE_BYTE}")
    }))
}

pub fn restore() -> Result<Subject> {
    Ok(Floors::build()?.timing(|floors, count| format!("{} restore {count}", floors.program())))
}

pub fn open(confined: bool) -> Result<Subject> {
    Ok(Floors::build()?.timing(move |floors, count| {
        let program = floors.program();
        match confined {
            true => format!(
                "{program} run {} -- {program} open {count} {program}",
                floors.system
            ),
            false => format!("{program} open {count} {program}"),
        }
    }))
}

/// A mode of `loops.c`.
pub fn looping(mode: &'static str) -> Result<Subject> {
    Ok(Floors::build()?.timing(move |_, count| format!("./loops {mode} {count}")))
}
