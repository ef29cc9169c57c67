//! What difc-core makes of a `Spec`: its graph, its rights, its verdicts on links, and `verify`.

use std::sync::Arc;

use difc_core::flows::{Flows, Place};
use difc_core::labels::Peer;
use difc_core::{Verified, Violation, verify};

use crate::case::Case;

pub fn compare(flows: &Arc<Flows>, pair: Option<&Verified>, case: &mut Case) {
    case.ask(pair.is_some());
    violations(flows, pair, case);
    edges(flows, case);
    for (domain, starts) in flows.startable().into_iter().enumerate() {
        case.verdict("startable", format!("startable:{domain}"), starts);
        for region in 0..flows.regions.len() {
            let audiences = flows.audiences();
            let (right, attainable) = (
                audiences.right(domain, region),
                audiences.attainable(domain, region),
            );
            case.state(format!("right:{domain}:{region}:{right}:{attainable}"));
        }
    }
    for link in flows.links() {
        for (peer, _) in flows
            .judge(link)
            .iter()
            .filter(|(_, verdict)| !verdict.is_allowed())
        {
            case.state(format!(
                "denied:{}:{}",
                link.domain,
                peer_name(flows, *peer)
            ));
        }
    }
}

fn violations(flows: &Arc<Flows>, pair: Option<&Verified>, case: &mut Case) {
    let verdict = verify(flows, pair);
    case.verdict("verified", "verified", verdict.is_ok());
    let mut broken = vec![false; flows.claims.len()];
    for violation in verdict.err().unwrap_or_default() {
        match violation {
            Violation::Link { link, .. } => {
                case.state(format!("violation:link:{}", flows.links()[link].domain))
            }
            Violation::SpecialFile { region } => {
                case.state(format!("violation:special-file:{region}"))
            }
            Violation::Mapping { region, .. } => case.state(format!("violation:mapping:{region}")),
            Violation::Claim { claim, .. } => broken[claim] = true,
            Violation::SecretGranted { .. } | Violation::SecretSent { .. } => {
                case.state("violation:secret")
            }
            Violation::Tenants => case.state("violation:tenants"),
        }
    }
    for (claim, is_broken) in broken.into_iter().enumerate() {
        case.verdict(
            "broken-claim",
            format!("violation:claim:{claim}"),
            is_broken,
        );
    }
}

/// The model counts /proc and scratch as parts of their domain, so two hops through one are one edge.
fn edges(flows: &Flows, case: &mut Case) {
    let hops = flows.graph().all_hops();
    for hop in &hops {
        let Some(from) = node_name(flows, hop.from) else {
            continue;
        };
        let ends = match node_name(flows, hop.to) {
            Some(to) => vec![to],
            None => {
                let onward = hops.iter().filter(|next| next.from == hop.to);
                onward
                    .filter_map(|next| node_name(flows, next.to))
                    .collect()
            }
        };
        for to in ends {
            case.state(format!("edge:{from}>{to}"));
        }
    }
}

fn node_name(flows: &Flows, vertex: usize) -> Option<String> {
    let graph = flows.graph();
    match graph.places[vertex] {
        Place::Cell(cell) => Some(graph.files.path(cell).display().to_string()),
        Place::Host => Some("host".into()),
        place => graph.peer(flows, place).map(|peer| peer_name(flows, peer)),
    }
}

fn peer_name(flows: &Flows, peer: Peer) -> String {
    match peer {
        Peer::Domain(domain) => format!("domain{domain}"),
        Peer::Region(region) => format!("region{region}"),
        Peer::Zone(zone) => flows.zones.path(zone).display().to_string(),
        Peer::Net => "net".into(),
        Peer::Site(site) => format!("site{site}"),
        Peer::Terminal => "terminal".into(),
    }
}
