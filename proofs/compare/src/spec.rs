//! A generated `Spec`. It is not lowered from a policy, so it has mixtures that no policy gives.

use std::sync::Arc;

use difc_core::labels::{
    Gate, Member, NameTable, Object, Parties, Requests, Site, Subject, Vocabulary,
};
use difc_core::models::compartments::{Compartment, Issuer};
use difc_core::models::levels::{self, Level, Order};
use difc_core::models::tags::{self, Capability};
use difc_core::models::{Set, categories};
use difc_core::origin::{Span, Spanned};
use difc_core::paths::PathTree;
use difc_core::spec::{Claim, Domain, Recycle, Region, Selection, Spec, View};

use crate::encode::{Words, list, own_tags, words};
use crate::grants::{self, endpoint, path};
use crate::labels::{self, CATEGORIES, TAGS};
use crate::random::Random;

/// How often each feature is used, in percent. They vary by case, since a `Spec` with much of
/// everything is never sound and has a path between any two nodes.
struct Shape {
    domains: usize,
    regions: usize,
    levels: Vec<Level>,
    tags: usize,
    categories: usize,
    privileges: usize,
    relations: usize,
    most_grants: usize,
}

/// A `Spec`, and its words for the model.
pub fn generate(random: &mut Random) -> Result<(Spec, Words), levels::Error> {
    let count = random.pick(&[0, 0, 0, 2, 3]);
    let above = labels::acyclic(random, count);
    let order = Order::new(count, above.iter().copied())?;
    let shape = Shape {
        domains: 1 + random.below(4),
        regions: random.below(3),
        levels: (0..count).map(Level).chain([order.bottom()]).collect(),
        tags: random.pick(&[0, 10, 20, 35]),
        categories: random.pick(&[0, 0, 10, 25]),
        privileges: random.pick(&[0, 25, 50, 80]),
        relations: random.pick(&[0, 10, 25, 45]),
        most_grants: random.pick(&[1, 2, 3, 5]),
    };
    let global = Arc::new(Set::from_iter(labels::capabilities(
        random,
        shape.privileges / 8,
    )));
    let (subjects, compartments): (Vec<_>, Vec<_>) = (0..shape.domains)
        .map(|_| shape.subject(random, &global))
        .unzip();
    let mut sites = random.up_to(3, |it| Site {
        endpoint: endpoint(it),
        own: it.maybe(50, |it| shape.object(it)),
    });
    sites.sort_by(|a, b| a.endpoint.cmp(&b.endpoint));
    sites.dedup_by(|a, b| a.endpoint == b.endpoint);
    let zones = PathTree::new(random.up_to(3, path).iter().map(AsRef::as_ref));
    let zone_labels = (0..zones.len()).map(|zone| match zone {
        0 => shape.rarely_labelled(random),
        _ => shape.object(random),
    });
    let zone_labels = zone_labels.collect();
    let considered = |it: &mut Random| {
        it.maybe(35, |it| {
            it.subset(60, 0..shape.domains).into_iter().collect()
        })
    };
    let host = random.maybe(25, |_| Span::NONE);
    let parties = Parties {
        order,
        global,
        domains: subjects,
        host: host.map(|_| shape.requests(random)).unwrap_or_default(),
        regions: (0..shape.regions).map(|_| shape.object(random)).collect(),
        considered: (0..shape.regions).map(|_| considered(random)).collect(),
        files: Vec::new(),
        net: shape.rarely_labelled(random),
        sites,
        terminal: shape.rarely_labelled(random),
    };
    let spec = Spec {
        secrets: Vec::new(),
        max_instances: difc_core::spec::MAX_INSTANCES,
        domains: (0..shape.domains)
            .map(|_| shape.domain(random, &parties.sites))
            .collect(),
        regions: (0..shape.regions).map(|_| region(random)).collect(),
        host,
        claims: random.up_to(3, |it| match it.below(8) {
            0 => claim_about_sites(it, &parties.sites),
            _ => shape.claim(it),
        }),
        parties,
        vocabulary: vocabulary(count, random.percent(3)),
        zones,
        zone_labels,
        folders: Default::default(),
        system: random.up_to(2, grants::subtree),
        scratch: random.maybe(70, |it| it.pick(&["/tmp", "/tmp/x", "/a/x"]).into()),
        absent: random.up_to(3, path).into_iter().collect(),
        folder: "/".into(),
    };
    let words = encode(&spec, words!(count, above), &compartments);
    Ok((spec, words))
}

/// `Order` and `Compartment` do not show what they were made from, so their words are given.
fn encode(spec: &Spec, order: Words, compartments: &[Words]) -> Words {
    let parties = &spec.parties;
    let domains = spec.domains.iter().zip(&parties.domains).zip(compartments);
    let domains = domains.map(|((domain, subject), compartment)| {
        words!(
            domain.grants,
            domain.view.is_some(),
            domain.instances == 0,
            !domain.params.is_empty(),
            subject.level,
            subject.categories,
            own_tags(&subject.tags),
            compartment,
            subject.gates,
            subject.requests,
            subject.controls,
            subject.delegates,
        )
    });
    let regions = spec.regions.iter().enumerate().map(|(at, region)| {
        words!(
            parties.regions[at],
            parties.considered[at],
            region.file,
            region.per_instance
        )
    });
    let zones = spec.zone_labels.iter().enumerate();
    let tags = spec.vocabulary.tags.names().len();
    words!(
        list(domains),
        list(regions),
        spec.claims,
        spec.host.is_some(),
        parties.host,
        order,
        tags,
        tags > spec.vocabulary.plain_tags,
        *parties.global,
        list(zones.map(|(zone, labels)| (spec.zones.path(zone), labels))),
        parties.net,
        parties.sites,
        parties.terminal,
        spec.system,
        spec.scratch,
        list(&spec.absent),
    )
}

/// Each level, category and plain tag has its number as its name.
fn vocabulary(levels: u8, has_family: bool) -> Vocabulary {
    let numbers = |count: usize| {
        let mut table = NameTable::default();
        (0..count).for_each(|number| _ = table.push(number.to_string()));
        table
    };
    let mut tags = numbers(TAGS.len());
    if has_family {
        tags.push("tenant:*".into());
    }
    Vocabulary {
        levels: numbers(levels.into()),
        categories: numbers(CATEGORIES.len()),
        secrecy_categories: 2,
        tags,
        plain_tags: TAGS.len(),
    }
}

/// Whether one endpoint's data may reach another is a rule of its own, which chance seldom meets.
fn claim_about_sites(random: &mut Random, sites: &[Site]) -> Claim {
    let named = || {
        sites
            .iter()
            .map(|site| Selection::Endpoint(site.endpoint.clone()))
    };
    Claim {
        from: random.subset(80, named()),
        to: vec![random.pick(&[Selection::Outside, Selection::Outside, Selection::Net])],
        except_through: random.subset(15, named()),
    }
}

fn region(random: &mut Random) -> Region {
    Region {
        name: "region".into(),
        size: None,
        file: random.maybe(30, |it| path(it).into()),
        per_instance: random.percent(25),
    }
}

impl Shape {
    fn object(&self, random: &mut Random) -> Object {
        Object {
            levels: random.subset(20, self.levels.clone()).into_iter().collect(),
            categories: labels::category_label(random, self.categories),
            tags: labels::tag_label(random, self.tags),
        }
    }

    fn rarely_labelled(&self, random: &mut Random) -> Object {
        random.maybe(20, |it| self.object(it)).unwrap_or_default()
    }

    fn some_domains(&self, random: &mut Random, chance: usize) -> Vec<Spanned<usize>> {
        random.subset(chance, (0..self.domains).map(Spanned::from))
    }

    /// Every domain has two entries.
    fn requests(&self, random: &mut Random) -> Requests {
        let entries = (0..self.domains)
            .flat_map(|callee| [None, Some(0), Some(1)].map(|entry| (callee, entry)));
        Requests {
            calls: random
                .subset(self.relations / 2, entries)
                .into_iter()
                .map(|call| (call, Span::NONE))
                .collect(),
            spawns: self.some_domains(random, self.relations),
        }
    }

    fn gate(&self, random: &mut Random) -> Gate {
        let callers = (0..self.domains).map(Some).chain([None]);
        Gate {
            callers: random.maybe(30, |it| it.subset(50, callers).into_iter().collect()),
            level: random.maybe(30, |it| it.pick(&self.levels)),
            has_auth: random.percent(30),
        }
    }

    /// With the words of its compartment.
    fn subject(&self, random: &mut Random, global: &Arc<Set<Capability>>) -> (Subject, Words) {
        let issuers = [Issuer(0), Issuer(1)];
        let issuer = random.maybe(60, |it| it.pick(&issuers));
        let trusts = random.maybe(15, |it| it.subset(60, issuers));
        let compartment = match trusts.clone() {
            Some(trusted) => Compartment::new(issuer).trusting(trusted),
            None => Compartment::new(issuer),
        };
        let tags = tags::Principal::new(
            labels::tag_label(random, self.tags),
            labels::capabilities(random, self.privileges),
        )
        .with_global(Arc::clone(global));
        let subject = Subject {
            level: random.pick(&self.levels),
            categories: categories::Principal::new(
                labels::category_label(random, self.categories),
                random.subset(self.privileges / 2, CATEGORIES),
            ),
            potential: tags.clone(),
            tags,
            unbounded: false,
            params: Default::default(),
            compartment,
            gates: vec![self.gate(random), self.gate(random)],
            requests: self.requests(random),
            controls: self.some_domains(random, self.relations / 4),
            delegates: self.some_domains(random, self.relations / 2),
        };
        (subject, words!(issuer, trusts))
    }

    fn domain(&self, random: &mut Random, sites: &[Site]) -> Domain {
        Domain {
            keyed: None,
            name: "domain".into(),
            grants: random.up_to(self.most_grants, |it| {
                grants::grant(it, self.domains, sites)
            }),
            view: random.maybe(35, |_| View::default()),
            syscalls: Default::default(),
            command: Default::default(),
            entries: Vec::new(),
            instances: usize::from(random.percent(75)),
            recycle: Recycle::Never,
            has_time_limit: false,
            params: random.subset(1, ["id".into()]),
            tenants: Vec::new(),
            for_all_tenants: Set::default(),
        }
    }

    fn selection(&self, random: &mut Random) -> Selection {
        match random.below(20) {
            0..3 if self.regions > 0 => Selection::Region(random.below(self.regions)),
            0..8 => Selection::Domain(random.below(self.domains)),
            8..12 => Selection::File(path(random)),
            12 => Selection::Net,
            13 | 14 => Selection::Endpoint(endpoint(random)),
            15 => random.pick(&[Selection::Terminal, Selection::Host]),
            16 => Selection::Labelled(Member::Tag(random.pick(&TAGS))),
            17 => Selection::Labelled(Member::Category(random.pick(&CATEGORIES))),
            _ => random.pick(&[Selection::Outside, Selection::Outside, Selection::Net]),
        }
    }

    fn claim(&self, random: &mut Random) -> Claim {
        let mut some = |least: usize| {
            let count = least + random.pick(&[0, 0, 1, 1, 2]);
            (0..count).map(|_| self.selection(random)).collect()
        };
        Claim {
            from: some(1),
            to: some(1),
            except_through: some(0),
        }
    }
}
