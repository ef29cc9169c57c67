//! A static program loads no NSS module, so it looks hosts up in /etc/hosts and DNS alone. A name that belongs
//! to another service could then lead to other addresses than it does for every other program.

use difc_core::spec::Spec;
use difc_policy::Diagnostic;

use crate::sys::{IS_STATIC, USE_A_DYNAMIC_BUILD};

/// Refuses a host name that this build cannot look up as the system does.
pub(super) fn check(spec: &Spec) -> Result<(), Diagnostic> {
    let sites = spec.parties.sites.iter();
    let mut names = sites.filter_map(|site| site.endpoint.name()).peekable();
    if !IS_STATIC || names.peek().is_none() {
        return Ok(());
    }
    let settings = std::fs::read_to_string("/etc/nsswitch.conf").unwrap_or_default();
    match names.find_map(|name| Some((name, missing_service(&settings, name)?))) {
        None => Ok(()),
        Some((name, service)) => Err(Diagnostic::error(format!(
            "/etc/nsswitch.conf has `{service}` look up `{name}`, and a static build of difc cannot load it"
        ))
        .help(format!("give the host's address, or {USE_A_DYNAMIC_BUILD}"))),
    }
}

/// The first service in the text of an nsswitch.conf that may answer for `name`, and needs a module.
fn missing_service<'a>(settings: &'a str, name: &str) -> Option<&'a str> {
    let lines = settings.lines().filter_map(|line| line.split('#').next());
    let hosts = lines.filter_map(|line| line.trim_start().strip_prefix("hosts:"));
    // What stands in brackets is an action, such as `[NOTFOUND=return]`.
    let outside_brackets = hosts.flat_map(|line| line.split(['[', ']']).step_by(2));
    let mut services = outside_brackets.flat_map(str::split_whitespace);
    services.find(|service| match *service {
        _ if name == "localhost" => false,
        // systemd-resolved gives the same answers over DNS, and they include those of `myhostname`.
        "files" | "dns" | "resolve" | "myhostname" => false,
        "mymachines" | "libvirt" | "libvirt_guest" | "wins" => !name.contains('.'),
        mdns if mdns.starts_with("mdns") => name.ends_with(".local"),
        _ => true,
    })
}

#[cfg(test)]
mod tests {
    use super::missing_service;

    #[test]
    fn a_name_is_refused_only_where_another_service_may_answer() {
        let desktop =
            "passwd: sss\nhosts: files mdns4_minimal [NOTFOUND = return] libvirt dns # ldap\n";
        let names = ["example.org", "printer.local", "guest", "localhost"];
        assert_eq!(
            names.map(|name| missing_service(desktop, name)),
            [None, Some("mdns4_minimal"), Some("libvirt"), None]
        );
        assert_eq!(missing_service("hosts:\tsss dns", "db.corp"), Some("sss"));
        assert_eq!(missing_service("", "db.corp"), None);
    }
}
