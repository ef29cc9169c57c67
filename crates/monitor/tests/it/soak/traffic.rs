//! The calls that go on throughout, and what may become of each.
//!
//! A reply has to be the right one. An error is allowed only if a fault disturbed a domain on the
//! call's own route while the call was under way.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;

use super::guest::{self, Answer, HandAsyncClient, HandClient, Task, Way};
use super::host::{Domain, Host};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Direct(Domain),
    /// With the text in a region.
    Shared(Domain),
    /// From `porter`.
    Nested(Domain),
    NestedShared(Domain),
    Spawned,
    NestedSpawned,
    Command,
}

/// Each with its weight.
const ROUTES: [(Route, usize); 12] = [
    (Route::Direct(Domain::Steady), 6),
    (Route::Direct(Domain::Pool), 10),
    (Route::Direct(Domain::Fresh), 2),
    (Route::Direct(Domain::Memo), 6),
    (Route::Shared(Domain::Pool), 4),
    (Route::Nested(Domain::Steady), 6),
    (Route::Nested(Domain::Pool), 8),
    (Route::Nested(Domain::Fresh), 2),
    (Route::NestedShared(Domain::Pool), 6),
    (Route::Spawned, 1),
    (Route::NestedSpawned, 1),
    (Route::Command, 1),
];

pub fn draw<T: Copy>(weighted: &[(T, usize)], dice: &mut Rng) -> T {
    let mut all = weighted.iter();
    let mut left = dice.usize(..weighted.iter().map(|it| it.1).sum::<usize>());
    let drawn = all.find(|(_, weight)| left.checked_sub(*weight).map(|it| left = it).is_none());
    drawn.unwrap().0
}

impl Route {
    fn domains(self) -> Vec<Domain> {
        match self {
            Self::Direct(it) | Self::Shared(it) => vec![it],
            Self::Nested(it) | Self::NestedShared(it) => vec![Domain::Porter, it],
            Self::Spawned => vec![Domain::Child],
            Self::NestedSpawned => vec![Domain::Porter, Domain::Child],
            Self::Command => vec![Domain::Cat],
        }
    }

    /// `porter` answers one call at a time, so all its callers wait for any of its callees.
    fn waits_for(self, stalled: Domain) -> bool {
        let holds_up_porter = matches!(stalled, Domain::Pool | Domain::Fresh | Domain::Child);
        let is_held_up = |it: &Domain| *it == stalled || *it == Domain::Porter && holds_up_porter;
        self.domains().iter().any(is_held_up)
    }
}

/// A call that has begun.
struct Call<'a> {
    host: &'a Host,
    route: Route,
    task: Task,
    epochs: Vec<u64>,
}

impl<'a> Call<'a> {
    fn new(host: &'a Host, route: Route, dice: &mut Rng) -> Self {
        // Short ones travel in the mailbox, and long ones in the body.
        let repeats = [1, dice.usize(1..200)][dice.usize(..2)];
        let task = Task {
            text: format!("{} ", dice.u64(..)).repeat(repeats),
            nap_micros: [0, dice.u16(..1500)][dice.usize(..2)],
        };
        let epochs = Vec::from_iter(route.domains().into_iter().map(|it| host.epoch(it)));
        Self {
            host,
            route,
            task,
            epochs,
        }
    }

    fn make(&self) -> Result<Answer, Box<dyn std::error::Error>> {
        let (monitor, task) = (&self.host.monitor, &self.task);
        let client = |domain| self.host.client::<HandClient>(domain);
        let pass_on = |way| Ok(client(Domain::Porter).pass_on(task, way)??);
        match self.route {
            Route::Direct(domain) => Ok(client(domain).work(task)?),
            Route::Shared(domain) => {
                let block = monitor.region("heap")?.alloc_copy(task.text.as_bytes())?;
                Ok(client(domain).read(block.clone())?)
            }
            Route::Nested(domain) => pass_on(Way::Call(domain.name())),
            Route::NestedShared(domain) => pass_on(Way::Region(domain.name())),
            Route::Spawned => Ok(guest::through_a_child(&monitor.runtime(), task)?),
            Route::NestedSpawned => pass_on(Way::Child),
            Route::Command => {
                let cat = monitor.command("cat").input(guest::answer_to(&task.text));
                let (output, earlier) = (cat.output()?, 0);
                let text = String::from_utf8(output.stdout).unwrap();
                match output.status.success() {
                    true => Ok(Answer { text, earlier }),
                    false => Err(output.status.to_string().into()),
                }
            }
        }
    }

    fn judge(self, outcome: Result<Answer, impl std::fmt::Display>) {
        let (route, domains) = (self.route, self.route.domains());
        match outcome {
            Ok(answer) => {
                let expected = guest::answer_to(&self.task.text);
                assert!(answer.text == expected, "a wrong reply on {route:?}");
                let is_new = matches!(domains.last(), Some(Domain::Fresh | Domain::Child));
                assert!(
                    !is_new || answer.earlier == 0,
                    "a used instance on {route:?}"
                );
            }
            Err(error) => {
                let mut then_and_now = self.epochs.iter().zip(domains);
                let is_excused =
                    then_and_now.any(|(then, it)| then % 2 == 1 || *then != self.host.epoch(it));
                assert!(is_excused, "{route:?} failed with no fault on it: {error}");
            }
        }
    }
}

impl Host {
    pub fn call(&self, route: Route, dice: &mut Rng) {
        let call = Call::new(self, route, dice);
        let outcome = call.make();
        call.judge(outcome);
    }

    /// Whether a client gets an answer, which has to be right.
    pub fn is_answered(&self, client: &HandClient, domain: Domain, dice: &mut Rng) -> bool {
        let mut call = Call::new(self, Route::Direct(domain), dice);
        call.task.nap_micros = 0;
        let outcome = client.work(&call.task);
        let is_answered = outcome.is_ok();
        call.judge(outcome);
        is_answered
    }

    /// Completes calls, and a request to the monitor, while one domain is doing its worst.
    pub fn get_on_without(&self, stalled: Domain, dice: &mut Rng) {
        self.call(Route::Direct(Domain::Steady), dice);
        assert_eq!(self.monitor.runtime().instances("steady").unwrap().len(), 1);
        let free = Vec::from_iter(ROUTES.into_iter().filter(|it| !it.0.waits_for(stalled)));
        for _ in 0..3 {
            self.call(draw(&free, dice), dice);
        }
    }

    pub fn keep_calling(&self, mut dice: Rng) {
        while !self.is_over.load(SeqCst) {
            self.call(draw(&ROUTES, &mut dice), &mut dice);
            std::thread::sleep(Duration::from_micros(dice.u64(..2000)));
        }
    }

    /// A third of these futures get so little time that many are dropped on the way.
    pub async fn keep_awaiting(&self, mut dice: Rng) {
        while !self.is_over.load(SeqCst) {
            let route = draw(&ROUTES, &mut dice);
            let (Route::Direct(domain) | Route::Nested(domain)) = route else {
                continue;
            };
            let call = Call::new(self, route, &mut dice);
            let client = self.client::<HandAsyncClient>(route.domains()[0]);
            let outcome = async {
                let answer = match route {
                    Route::Direct(_) => client.work(&call.task).await.map(Ok),
                    _ => client.pass_on(&call.task, Way::Call(domain.name())).await,
                };
                answer.map_err(|error| error.to_string())?
            };
            let patience = [Duration::ZERO, Duration::MAX, Duration::MAX][dice.usize(..3)];
            if let Ok(outcome) = tokio::time::timeout(patience, outcome).await {
                call.judge(outcome);
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}
