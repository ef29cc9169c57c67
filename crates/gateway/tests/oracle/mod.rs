//! That no server reads an allowed request as lying outside its rule. The fuzzer shares this.

use difc_gateway::Rules;
use percent_encoding::percent_decode;

/// The segments that a server finds, by which of these habits it has.
fn reading(path: &str, habits: u8) -> Vec<Vec<u8>> {
    let has = |bit: u8| habits >> bit & 1 == 1;
    let mut path = path.as_bytes().to_vec();
    for _ in 0..habits & 3 {
        path = percent_decode(&path).collect();
    }
    let end = path
        .iter()
        .position(|byte| has(2) && b"\0?#".contains(byte));
    let mut segments = Vec::new();
    for mut segment in
        path[..end.unwrap_or(path.len())].split(|byte| *byte == b'/' || has(3) && *byte == b'\\')
    {
        if has(4) {
            segment = segment
                .split(|byte| *byte == b';')
                .next()
                .unwrap_or_default();
        }
        let decoded = Vec::from_iter(percent_decode(segment));
        match if has(5) {
            decoded.trim_ascii()
        } else {
            &decoded
        } {
            b"" | b"." => {}
            b".." => drop(segments.pop()),
            _ => segments.push(decoded),
        }
    }
    segments
}

/// Whether a rule for GET beneath /a/b allows the request.
pub fn allows(target: &[u8], host: &[u8]) -> bool {
    let rule = r#"{"tls": true, "server": "a.test:443", "path": "/a/b/", "methods": ["GET"], "headers": []}"#;
    let orders = format!(
        r#"{{"version": "{}", "rules": [{rule}], "connect": []}}"#,
        difc_gateway::VERSION
    );
    let rules = Rules::new(&serde_json::from_str(&orders).unwrap()).unwrap();
    let Ok(request) = hyper::Request::get(target).header("host", host).body(()) else {
        return false;
    };
    let (head, server) = (
        request.into_parts().0,
        "a.test:443".parse::<difc_policy::Endpoint>().unwrap().core,
    );
    let is_allowed = rules
        .servers(&server)
        .all(|server| server.judge(&head).is_ok());
    if is_allowed {
        let name = host
            .split(|byte| *byte == b':')
            .next()
            .unwrap()
            .to_ascii_lowercase();
        assert!(name == b"a.test" || name == b"a.test.", "{head:?}");
        for habits in 0..64 {
            assert!(
                reading(head.uri.path(), habits).starts_with(&[b"a".into(), b"b".into()]),
                "{head:?} under {habits:06b}"
            );
        }
    }
    is_allowed
}
