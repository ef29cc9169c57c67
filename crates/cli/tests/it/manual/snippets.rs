//! The manual's Rust code, among what it takes for granted. All of it is compiled, and the isolated functions are run.

#![allow(unused, clippy::let_unit_value, clippy::redundant_closure)]

use std::net::TcpListener;

use difc_guest::{Buffer, Client, Error, Label, Runtime};
use difc_monitor::Monitor;
use difc_policy::testing::Simulator;
use difc_policy::{Analysis, Layout, Never, Node, Policy, Selector, Vars};

type Done = Result<(), Box<dyn std::error::Error>>;

#[difc_monitor::isolate(deadline = "2s", memory = "256MiB")]
fn size(file: &[u8]) -> Option<(u32, u32)> {
    image::load_from_memory(file)
        .ok()
        .map(|image| (image.width(), image.height()))
}

#[test]
fn the_isolated_function_decodes_an_image() {
    let mut file = std::io::Cursor::new(Vec::new());
    image::RgbImage::new(3, 2).write_to(&mut file, image::ImageFormat::Png).unwrap();
    assert_eq!(size(file.get_ref()).unwrap(), Some((3, 2)));
    assert_eq!(size(b"no image").unwrap(), None);
}

mod first_program {
    #[difc_monitor::isolate(deadline = "2s", memory = "256MiB")]
    fn parse(text: &str) -> i64 {
        text.parse().expect("not a number")
    }

    #[difc_monitor::isolate]
    fn can_read(path: &str) -> bool {
        std::fs::read(path).is_ok()
    }

    fn main() {
        println!("{:?}", parse("42"));
        println!("{:?}", parse("forty-two").map_err(|_| "it crashed"));
        println!("{:?}", parse("7"));
        println!("{:?}", can_read("Cargo.toml"));
    }

    #[test]
    fn gives_what_the_guide_shows() {
        assert_eq!(["42", "forty-two", "7"].map(|text| parse(text).ok()), [Some(42), None, Some(7)]);
        assert!(std::fs::read("Cargo.toml").is_ok() && !can_read("Cargo.toml").unwrap());
    }
}

#[difc_guest::service]
trait Store {
    fn put(&mut self, name: &str, contents: difc_guest::StreamReader);
}

#[rustfmt::skip]
fn serving(monitor: Monitor, tenant: &str, mut upload: std::fs::File) -> Done {
    let stores = monitor.pool::<StoreClient>("store")?;
    let store = stores.get(tenant);
    let (mut writer, reader) = difc_guest::stream()?;
    std::thread::spawn(move || std::io::copy(&mut upload, &mut writer).and_then(|_| writer.finish()));
    store.put("diary", reader)?;
    Ok(())
}

fn analysis(text: &str) -> Done {
    let policy = Policy::parse(text, &Vars::new())?;
    let layout = Layout::lexical(&policy, "/app");
    let analysis = Analysis::new(policy, layout)?;
    let claim = Never::new(Selector::Tag("card".into()), Node::Net);
    let leak = Simulator::new(&analysis, &claim)?.find_leak(1000, 0);
    Ok(())
}

#[difc_guest::service]
trait Inventory {
    #[level("manager")]
    fn remove(&mut self, item: &str) -> bool;
}

#[difc_monitor::isolate(pam = "store-manager")]
#[level("manager")]
fn remove(item: &str) -> bool {
    std::fs::remove_file(format!("items/{item}")).is_ok()
}

fn front(user: &str, password: &str) -> difc_guest::Result<bool> {
    difc_monitor::with_credentials(user, password, || remove("bolt"))
}

#[difc_guest::service]
trait Renderer {
    fn render(&mut self, page: u32);
}

fn compartments(runtime: Runtime, password: &str, page: u32) -> Done {
    let client: Client = difc_guest::client("inventory")?;
    match InventoryClient::from(client.with_credentials("ada", password)).remove("bolt") {
        Err(Error::Refused { .. }) => println!("not for you"),
        result => println!("removed: {}", result?),
    }

    let plugin = runtime.spawn("plugin").param("name", "charts").start()?;
    if plugin.identity()?.issuer() == Some("acme") {
        plugin.client::<RendererClient>()?.render(page)?;
    }
    Ok(())
}

mod a_service {
    use difc_monitor::Monitor;

    #[difc_guest::service]
    trait Parser {
        fn parse(&mut self, text: &str) -> i64;
    }

    struct Risky;

    impl Parser for Risky {
        fn parse(&mut self, text: &str) -> i64 {
            text.parse().unwrap()
        }
    }

    fn main() -> Result<(), Box<dyn std::error::Error>> {
        difc_guest::dispatch([("parser", || difc_guest::serve(ParserServer(Risky)))]);
        let monitor = Monitor::launch("app.toml")?;
        let parser: ParserClient = monitor.client("parser")?;
        println!("{}", parser.parse("42")?);
        Ok(())
    }
}

#[difc_guest::service]
trait Decoder {
    fn decode(&mut self, image: Buffer);
}

fn hosting(monitor: Monitor, decoder: DecoderClient, bytes: Vec<u8>, text: &str) -> Done {
    let block = monitor.region("uploads")?.alloc_copy(&bytes)?;
    decoder.decode(block.clone())?;

    let output = monitor.command("grep").arg("TODO").input(text).output()?;

    monitor.command("worker").param("id", "ann").output()?;
    Ok(())
}

#[difc_guest::service]
trait Worker {
    fn begin(&mut self);
    fn commit(&mut self);
    fn serve(&mut self);
}

fn sessions(monitor: Monitor, listener: TcpListener) -> Done {
    let pool: difc_guest::Client = monitor.client("worker")?;
    let worker = WorkerClient::from(pool.session()?);
    worker.begin()?;
    worker.commit()?;

    let (connection, _) = listener.accept()?;
    let session = pool.session()?;
    session.pass(connection)?;
    WorkerClient::from(session).serve()?;

    let connection = difc_guest::caller().unwrap().take_connection()?;
    Ok(())
}

mod checkpoints {
    #[difc_guest::service]
    trait Work {
        fn work(&mut self);
    }
    use WorkServer as WorkerServer;

    struct Worker { model: (), rng: () }

    impl Work for Worker {
        fn work(&mut self) {}
    }

    fn load_model() {}
    fn seed_from_the_kernel() {}

    fn worker() -> difc_guest::Result<()> {
        let model = load_model();
        difc_guest::checkpoint()?;
        let rng = seed_from_the_kernel();
        difc_guest::serve(WorkerServer(Worker { model, rng }))
    }
}

fn tiles(fill_with_key: fn(&mut [u8])) -> Done {
    let tile = difc_guest::Tile::new("keys", 64 << 10)?;
    let mut key = tile.alloc(32)?;
    key.write(|bytes| fill_with_key(bytes))?;
    let unlocked = tile.unlock()?;
    Ok(())
}

fn run_time(source: &str) -> Done {
    let runtime = difc_guest::runtime()?;
    let job = Label::default().with_secrecy(runtime.create_tag()?);
    let output = runtime.spawn("submission").label(&job).input(source).output()?;
    Ok(())
}
