//! Usage: `difc-compare ORACLE CASES [FIRST_SEED]`
//!
//! Puts generated cases to difc-core and to ORACLE, the Lean model as a program, and fails at the
//! first on which they differ. A case has an order of levels, two principals of each model, a
//! `Spec`, and requests to a run of that `Spec`.

mod actors;
mod case;
mod encode;
mod flows;
mod grants;
mod labels;
mod names;
mod random;
mod run;
mod spec;

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::ops::Range;
use std::process::{Command, ExitCode, Stdio};
use std::sync::{Arc, mpsc};
use std::thread;

use difc_core::flows::Flows;
use difc_core::{Verified, verify};

use case::Case;
use random::Random;

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

/// By kind of verdict, how often it came out as no, and as yes.
type Tally = BTreeMap<&'static str, [u64; 2]>;

/// With this many cases, a verdict that always comes out the same means that the generator is broken.
const ENOUGH_FOR_EVERY_OUTCOME: u64 = 2_000;

fn main() -> ExitCode {
    match try_main() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn try_main() -> Outcome {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let (oracle, count, first): (_, u64, u64) = match arguments.as_slice() {
        [oracle, count] => (oracle, count.parse()?, 0),
        [oracle, count, first] => (oracle, count.parse()?, first.parse()?),
        _ => return Err("usage: difc-compare ORACLE CASES [FIRST_SEED]".into()),
    };
    let tally = compare(oracle, first..first.saturating_add(count))?;
    println!("{:16} {:>10} {:>10}", "verdict", "no", "yes");
    for (kind, [no, yes]) in tally {
        println!("{kind:16} {no:10} {yes:10}");
        // Starting is the launcher's decision, and is never put to difc-core.
        if count >= ENOUGH_FOR_EVERY_OUTCOME && kind != "start" && no.min(yes) == 0 {
            return Err(format!("`{kind}` came out the same in every case").into());
        }
    }
    println!("difc-core agrees with the model on {count} cases");
    Ok(())
}

fn compare(oracle: &str, seeds: Range<u64>) -> Outcome<Tally> {
    let mut oracle = Command::new(oracle)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (input, output) = oracle
        .stdin
        .take()
        .zip(oracle.stdout.take())
        .ok_or("the oracle has no pipes")?;
    // The pipes bound how far the questions get ahead of the answers.
    let (asked, cases) = mpsc::channel();
    let asker = thread::spawn(move || -> Outcome {
        let (mut input, pair) = (BufWriter::new(input), some_verified()?);
        for seed in seeds {
            let case = generate(seed, &pair)?;
            writeln!(input, "{}", case.question)?;
            asked.send((seed, case))?;
        }
        Ok(input.flush()?)
    });
    let (mut answers, mut tally) = (BufReader::new(output).lines(), Tally::new());
    let agreed = cases.into_iter().try_for_each(|(seed, case)| {
        let answer = answers
            .next()
            .ok_or(format!("the oracle has no answer for seed {seed}"))??;
        for &(kind, holds) in &case.outcomes {
            tally.entry(kind).or_default()[usize::from(holds)] += 1;
        }
        agree(seed, &case, &answer)
    });
    oracle.kill()?;
    oracle.wait()?;
    agreed?;
    asker.join().map_err(|_| "difc-core panicked")??;
    Ok(tally)
}

fn agree(seed: u64, case: &Case, answer: &str) -> Outcome {
    let model = BTreeSet::from_iter(answer.split(' '));
    let core = BTreeSet::from_iter(case.facts.iter().map(String::as_str));
    if model == core {
        return Ok(());
    }
    let [only_core, only_model] =
        [(&core, &model), (&model, &core)].map(|(a, b)| Vec::from_iter(a - b).join(" "));
    let question = &case.question;
    Err(format!(
        "they differ on seed {seed}\n\
         only difc-core: {only_core}\n\
         only the model: {only_model}\n\
         question: {question}"
    )
    .into())
}

fn generate(seed: u64, pair: &Verified) -> Outcome<Case> {
    let (random, mut case) = (&mut Random::new(seed), Case::default());
    labels::compare_levels(random, &mut case);
    labels::compare_categories(random, &mut case);
    labels::compare_tags(random, &mut case);
    let (spec, words) = spec::generate(random)?;
    case.ask(words);
    let flows = Arc::new(Flows::new(spec));
    flows::compare(&flows, random.maybe(50, |_| pair), &mut case);
    run::compare(random, &flows, &mut case);
    Ok(case)
}

/// `verify` asks only whether there is a pair, so any sound `Spec` will do.
fn some_verified() -> Outcome<Verified> {
    let specs = (0..100).filter_map(|seed| spec::generate(&mut Random::new(seed)).ok());
    let mut sound = specs.filter_map(|(spec, _)| verify(&Arc::new(Flows::new(spec)), None).ok());
    Ok(sound
        .next()
        .ok_or("difc-core accepts no generated `Spec`")?)
}
