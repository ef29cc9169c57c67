//! Holding one instance for several calls, and passing it a connection.

use std::io;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use difc_guest::{Client, Error};

use crate::support::{LONG, millis};
use crate::tenant::{FRONT, TenantAsyncClient, TenantClient, listener, tenant};

fn connection(listener: &TcpListener) -> (TcpStream, TcpStream) {
    let remote = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    remote.set_read_timeout(Some(LONG)).unwrap();
    (listener.accept().unwrap().0, remote)
}

#[test]
fn a_session_keeps_its_instance_for_as_long_as_the_policy_lets_it() {
    for (recycle, second, next) in [
        ("never", "2", "3"),
        ("session", "2", "1"),
        ("call", "gone", "1"),
    ] {
        let (monitor, tenant) = tenant(true, &format!("recycle = '{recycle}'"));
        let pool: Client = monitor.client("tenant").unwrap();
        let session = TenantClient::from(pool.session().unwrap());
        let impatient = pool.clone().with_patience(millis(20));
        assert!(matches!(impatient.session(), Err(Error::Busy { .. })));
        assert_eq!(session.says("count"), "1");
        match session.run("count") {
            Err(Error::Gone { .. }) => assert_eq!("gone", second),
            count => assert_eq!(count.unwrap().unwrap(), second),
        }
        drop(session);
        assert_eq!(tenant.says("count"), next);
    }
}

#[test]
fn a_caller_cannot_hold_a_whole_pool_and_lets_go_when_it_ends() {
    let (monitor, tenant) = tenant(true, &format!("recycle = 'session'\ninstances = 2{FRONT}"));
    let front: TenantClient = monitor.client("front").unwrap();
    assert_eq!(front.says("hold 30000"), "1");
    assert_eq!(tenant.says("count"), "1");
    assert!(
        front
            .run("hold 300")
            .unwrap()
            .unwrap_err()
            .contains("was free")
    );
    let _ours = monitor
        .client::<Client>("tenant")
        .unwrap()
        .session()
        .unwrap();
    monitor.restore("front").unwrap();
    assert_eq!(front.says("hold 30000"), "1");
}

#[tokio::test]
async fn each_connection_gets_a_copy_that_can_only_compute() {
    let (listener, port) = listener();
    let keys = format!("recycle = 'session'\nsyscalls = 'compute'\naccept = [{port}]");
    let (monitor, _) = tenant(true, &keys);
    let pool: Client = monitor.client("tenant").unwrap();
    for word in ["one", "two"] {
        let (accepted, remote) = connection(&listener);
        let session = pool.session_async().await.unwrap();
        session.pass(accepted).unwrap();
        let worker = TenantAsyncClient::from(session);
        worker.run(&format!("greet {word}")).await.unwrap().unwrap();
        // The end of the text shows that nobody has kept a copy.
        assert_eq!(io::read_to_string(remote).unwrap(), word);
    }
}

#[test]
fn only_a_connection_on_an_accepted_port_can_be_passed() {
    let ((listener, port), (elsewhere, _)) = (listener(), listener());
    let (monitor, tenant) = tenant(false, &format!("accept = [{port}]"));
    let pool: Client = monitor.client("tenant").unwrap();
    let (accepted, remote) = connection(&listener);
    let refusal = |client: &Client, what: &dyn AsFd| client.pass(what).unwrap_err().to_string();
    assert!(refusal(&pool, &accepted).contains("only a session"));

    let session = pool.session().unwrap();
    assert!(refusal(&session, &connection(&elsewhere).0).contains("in `accept`"));
    let datagrams = UdpSocket::bind("127.0.0.1:0").unwrap();
    datagrams.connect(datagrams.local_addr().unwrap()).unwrap();
    let (file, pair) = (tempfile::tempfile().unwrap(), UnixStream::pair().unwrap());
    for other in [&listener as &dyn AsFd, &datagrams, &file, &pair.0] {
        assert!(refusal(&session, other).contains("only a TCP connection"));
    }

    // One that the session's calls did not take is closed, and not left for the next.
    session.pass(accepted).unwrap();
    drop(session);
    assert!(
        tenant
            .run("greet x")
            .unwrap()
            .unwrap_err()
            .contains("no connection")
    );
    assert_eq!(io::read_to_string(remote).unwrap(), "");
}

#[test]
fn a_connection_outlives_the_session_that_was_to_take_it() {
    let (listener, port) = listener();
    let (monitor, _) = tenant(false, &format!("accept = [{port}]"));
    let pool: Client = monitor.client("tenant").unwrap();
    let (accepted, remote) = connection(&listener);
    let session = pool.session().unwrap();
    monitor.restore("tenant").unwrap();
    assert!(TenantClient::from(session.clone()).run("count").is_err());
    let passed = session.pass(&accepted);
    assert!(matches!(passed, Err(Error::Gone { .. })), "{passed:?}");
    drop(session);

    let session = pool.session().unwrap();
    session.pass(accepted).unwrap();
    TenantClient::from(session).says("greet again");
    assert_eq!(io::read_to_string(remote).unwrap(), "again");
}
