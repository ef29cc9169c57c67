//! The policy for a number of tenants.

use toml::{Table, Value};

/// The domain of the tenant that has the port at `index`.
pub fn tenant(index: usize) -> String {
    match index {
        0 => "a".into(),
        1 => "b".into(),
        _ => format!("tenant{}", index + 1),
    }
}

/// `app.toml`, with a tenant for each port. With one port, `b` has none and stays idle.
pub fn for_ports(ports: &[u16]) -> anyhow::Result<Table> {
    let mut policy: Table = include_str!("../app.toml").parse()?;
    for name in (2..ports.len()).map(tenant) {
        let further = include_str!("../tenant.toml").replace("NAME", &name);
        merge(&mut policy, further.parse()?);
    }
    let domains = &mut policy["domains"];
    for index in 0..ports.len().max(2) {
        let port = ports.get(index).map(|port| i64::from(*port));
        domains[tenant(index)]["accept"] = Vec::from_iter(port).into();
    }
    let addresses = ports.iter().map(|port| format!("127.0.0.1:{port}"));
    let exec = ["${program}".to_owned()].into_iter();
    domains["dispatcher"]["listen"] = Vec::from_iter(addresses).into();
    domains["dispatcher"]["exec"] =
        Vec::from_iter(exec.chain(ports.iter().map(u16::to_string))).into();
    Ok(policy)
}

/// Joins tables and lists that both have.
fn merge(into: &mut Table, from: Table) {
    for (key, value) in from {
        match (into.get_mut(&key), value) {
            (Some(Value::Table(into)), Value::Table(from)) => merge(into, from),
            (Some(Value::Array(into)), Value::Array(from)) => into.extend(from),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}
