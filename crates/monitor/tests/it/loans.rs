//! Memory that was lent to a call is not allocated again while the callee may still work on it.
//!
//! The region `heap` has room for one block, so a second allocation shows whether the first is free.

use difc_guest::{Buffer, Client, Error, Region, region};
use difc_monitor::Monitor;

use crate::support::{eventually, launch, millis};

const BLOCK: usize = 600 << 10;
/// Words of the region `gate`.
const ENTERED: usize = 0;
const OPEN: usize = 8;

#[difc_guest::service]
trait Borrower {
    /// Fills the buffer's first bytes, once the gate is open.
    fn stamp(&mut self, buffer: Buffer);
    /// The same entry, with a short deadline that the callee does not own up to.
    fn stamp_late(&mut self, buffer: Buffer);
    /// Has `borrower` stamp the buffer, or else a block of its own, and gives up on that call.
    fn forward(&mut self, buffer: Option<Buffer>, dies: bool);
}

struct Gated;

impl Borrower for Gated {
    fn stamp(&mut self, buffer: Buffer) {
        let gate = region("gate").unwrap().buffer();
        gate.set(ENTERED, 1_u64).unwrap();
        eventually(|| gate.load(OPEN).unwrap() == 1);
        buffer.write(0, b"late").unwrap();
    }

    fn stamp_late(&mut self, buffer: Buffer) {
        self.stamp(buffer);
    }

    fn forward(&mut self, buffer: Option<Buffer>, dies: bool) {
        let own = || region("heap").unwrap().alloc(BLOCK).unwrap().leak();
        let buffer = buffer.unwrap_or_else(own);
        let borrower: BorrowerAsyncClient = difc_guest::client("borrower").unwrap();
        give_up(&region("gate").unwrap(), borrower.stamp(buffer));
        assert!(!dies);
    }
}

fn borrow() -> Result<(), Error> {
    difc_guest::serve(BorrowerServer(Gated))
}

difc_guest::dispatch![("borrower", borrow), ("forwarder", borrow)];

/// Drops `call` once its callee has entered.
fn give_up<T>(gate: &Region, call: impl Future<Output = T>) {
    let entered = async {
        while gate.buffer().load(ENTERED).unwrap() == 0 {
            tokio::time::sleep(millis(1)).await;
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.unwrap().block_on(async {
        tokio::select! {
            _ = call => panic!("the call ended with the gate shut"),
            () = entered => {}
        }
    });
}

struct Scene {
    monitor: Monitor,
    heap: Region,
    gate: Region,
}

impl Scene {
    fn new(keys: &str) -> Self {
        let monitor = launch(&format!(
            "host.calls = ['borrower', 'forwarder']
            regions.heap.size = '1MiB'
            regions.gate.size = 64
            [domains.borrower]
            exec = 'self'
            entries = {{ stamp = {{}}, stamp_late.deadline = '50ms' }}
            {keys}
            [domains.forwarder]
            exec = 'self'
            stderr = 'null'
            calls = ['borrower']
            restart = 'on-failure'
            entries.forward = {{}}"
        ));
        let [heap, gate] = ["heap", "gate"].map(|name| monitor.region(name).unwrap());
        Self {
            monitor,
            heap,
            gate,
        }
    }

    fn client<C: From<Client>>(&self, domain: &str) -> C {
        self.monitor.client(domain).unwrap()
    }

    fn await_entry(&self) {
        eventually(|| self.gate.buffer().load(ENTERED).unwrap() == 1);
    }

    #[track_caller]
    fn assert_reserved_until_the_gate_opens(&self) {
        assert!(matches!(self.heap.alloc(BLOCK), Err(Error::Full { .. })));
        self.gate.buffer().set(OPEN, 1_u64).unwrap();
        eventually(|| self.heap.alloc(BLOCK).is_ok());
        assert_eq!(self.heap.buffer().get::<[u8; 4]>(0).unwrap(), *b"late");
    }
}

#[test]
fn a_dropped_future_keeps_its_block() {
    let scene = Scene::new("");
    let borrower: BorrowerAsyncClient = scene.client("borrower");
    give_up(&scene.gate, async {
        let block = scene.heap.alloc(BLOCK).unwrap();
        borrower.stamp(block.clone()).await
    });
    scene.assert_reserved_until_the_gate_opens();
}

#[test]
fn so_does_the_buffer_of_a_leaked_block_that_is_reclaimed() {
    let scene = Scene::new("");
    let borrower: BorrowerAsyncClient = scene.client("borrower");
    let buffer = scene.heap.alloc(BLOCK).unwrap().leak();
    give_up(&scene.gate, borrower.stamp(buffer.slice(..9).unwrap()));
    drop(scene.heap.reclaim(buffer.offset()).unwrap());
    assert!(scene.heap.reclaim(buffer.offset()).is_err());
    scene.assert_reserved_until_the_gate_opens();
}

#[test]
fn a_buffer_keeps_its_block_for_a_call_that_another_thread_has_yet_to_make() {
    let scene = Scene::new("");
    let borrower: BorrowerClient = scene.client("borrower");
    let buffer = scene.heap.alloc(BLOCK).unwrap().slice(..4).unwrap();
    assert!(matches!(scene.heap.alloc(BLOCK), Err(Error::Full { .. })));
    let call = std::thread::spawn(move || borrower.stamp(buffer));
    scene.await_entry();
    scene.assert_reserved_until_the_gate_opens();
    call.join().unwrap().unwrap();
}

#[test]
fn a_block_comes_back_when_its_callee_is_dead() {
    for keys in ["", "recycle = 'call'"] {
        let scene = Scene::new(keys);
        let block = scene.heap.alloc(BLOCK).unwrap();
        let late = scene
            .client::<BorrowerClient>("borrower")
            .stamp_late(block.clone());
        assert!(matches!(late, Err(Error::Deadline { .. })));
        drop(block);
        eventually(|| scene.heap.alloc(BLOCK).is_ok());
        assert_eq!(scene.heap.buffer().load(0).unwrap(), 0);
    }
}

/// As in C. The callee is busy with another caller, so it is not to blame, and lives on.
#[test]
fn a_message_of_plain_bytes_keeps_every_block_past_its_deadline() {
    let scene = Scene::new("");
    let (borrower, forwarder): (Client, BorrowerClient) =
        (scene.client("borrower"), scene.client("forwarder"));
    // Opens the channel while the callee still listens.
    assert!(borrower.call_bytes("stamp", []).is_err());
    let elsewhere = scene.gate.buffer().slice(32..).unwrap();
    let busy = std::thread::spawn(move || forwarder.forward(Some(elsewhere), false));
    scene.await_entry();

    let offset = scene.heap.alloc_offset(BLOCK).unwrap();
    let message = postcard::to_stdvec(&scene.heap.buffer().slice(offset..).unwrap());
    let late = borrower.call_bytes("stamp_late", message.unwrap());
    assert!(matches!(late, Err(Error::Deadline { .. })));
    scene.heap.free_offset(offset).unwrap();
    assert!(scene.heap.free_offset(offset).is_err());
    scene.assert_reserved_until_the_gate_opens();
    busy.join().unwrap().unwrap();
}

#[test]
fn a_callee_that_passed_a_block_on_does_not_answer_before_it_is_back() {
    let scene = Scene::new("");
    let forwarder: BorrowerClient = scene.client("forwarder");
    let block = scene.heap.alloc(BLOCK).unwrap();
    let call = std::thread::spawn(move || forwarder.forward(Some(block.clone()), false));
    scene.await_entry();
    std::thread::sleep(millis(100));
    scene.assert_reserved_until_the_gate_opens();
    call.join().unwrap().unwrap();
}

#[test]
fn a_block_outlasts_a_callee_that_passed_it_on_and_died() {
    let scene = Scene::new("");
    let block = scene.heap.alloc(BLOCK).unwrap();
    let call = scene
        .client::<BorrowerClient>("forwarder")
        .forward(Some(block.clone()), true);
    assert!(matches!(call, Err(Error::Crashed { .. })));
    drop(block);
    scene.assert_reserved_until_the_gate_opens();
}

#[test]
fn the_arena_of_a_dead_caller_outlasts_its_call() {
    let scene = Scene::new("");
    let forwarder: Client = scene.client("forwarder");
    let call = BorrowerClient::from(forwarder.clone()).forward(None, true);
    assert!(matches!(call, Err(Error::Crashed { .. })));
    // Its successor has started.
    forwarder.identity().unwrap();
    scene.assert_reserved_until_the_gate_opens();
}
