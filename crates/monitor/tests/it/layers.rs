//! Modules depend one way, and the crates that enforce know no policy.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use syn::visit::Visit;

const CRATES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

type ModulePath = Vec<String>;

/// The paths that one file names, and what its `use` items call them.
#[derive(Default)]
struct Mentions {
    paths: Vec<ModulePath>,
    imports: BTreeMap<String, ModulePath>,
}

impl Mentions {
    fn add_tree(&mut self, mut prefix: ModulePath, tree: &syn::UseTree) {
        let (ident, name) = match tree {
            syn::UseTree::Path(path) => {
                prefix.push(path.ident.to_string());
                return self.add_tree(prefix, &path.tree);
            }
            syn::UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.add_tree(prefix.clone(), tree));
            }
            syn::UseTree::Glob(_) => return self.paths.push(prefix),
            syn::UseTree::Name(leaf) => (&leaf.ident, &leaf.ident),
            syn::UseTree::Rename(leaf) => (&leaf.ident, &leaf.rename),
        };
        prefix.push(ident.to_string());
        self.imports.insert(name.to_string(), prefix.clone());
        self.paths.push(prefix);
    }
}

impl Visit<'_> for Mentions {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_tree(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(
            path.segments
                .iter()
                .map(|part| part.ident.to_string())
                .collect(),
        );
        syn::visit::visit_path(self, path);
    }

    /// Only tests are written inline.
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}

    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn read_modules(folder: &Path, at: &[String], modules: &mut BTreeMap<ModulePath, Mentions>) {
    for path in fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let mut module = at.to_vec();
        module.extend((stem != "mod" && stem != "lib").then(|| stem.to_owned()));
        if path.is_dir() {
            read_modules(&path, &module, modules);
        } else {
            let file = syn::parse_file(&fs::read_to_string(&path).unwrap()).unwrap();
            modules.entry(module).or_default().visit_file(&file);
        }
    }
}

/// The module that defines what `path` names in the module `from`, past any re-export.
fn definition(
    modules: &BTreeMap<ModulePath, Mentions>,
    from: &[String],
    path: &[String],
) -> ModulePath {
    let mut at = from.to_vec();
    for (index, part) in path.iter().enumerate() {
        let inner = [&at[..], std::slice::from_ref(part)].concat();
        match part.as_str() {
            "crate" => at.clear(),
            "super" => drop(at.pop()),
            "self" => {}
            _ if modules.contains_key(&inner) => at = inner,
            _ => {
                let import = modules[&at].imports.get(part).filter(|_| index > 0);
                return import.map_or(at.clone(), |import| definition(modules, &at, import));
            }
        }
    }
    at
}

/// The modules that are part of a cycle among siblings, or depend on one.
fn entangled(source: &Path) -> BTreeSet<String> {
    let mut modules = BTreeMap::new();
    read_modules(source, &[], &mut modules);
    let mut uses = BTreeSet::new();
    for (from, mentions) in &modules {
        for to in mentions
            .paths
            .iter()
            .map(|path| definition(&modules, from, path))
        {
            if let Some(fork) = from
                .iter()
                .zip(&to)
                .position(|(ours, theirs)| ours != theirs)
            {
                uses.insert((from[..=fork].join("::"), to[..=fork].join("::")));
            }
        }
    }
    loop {
        let users = BTreeSet::from_iter(uses.iter().map(|(from, _)| from.clone()));
        let used = BTreeSet::from_iter(uses.iter().map(|(_, to)| to.clone()));
        let before = uses.len();
        uses.retain(|(from, to)| users.contains(to) && used.contains(from));
        if uses.len() == before {
            return uses
                .iter()
                .map(|(from, to)| format!("{from} -> {to}"))
                .collect();
        }
    }
}

#[test]
fn no_trusted_crate_has_a_cycle_of_modules() {
    let cycles = |name| {
        entangled(&Path::new(CRATES).join(name).join("src"))
            .into_iter()
            .map(move |edge| format!("{name}: {edge}"))
    };
    let found = Vec::from_iter(
        ["core", "keeper", "sandbox", "broker", "monitor"]
            .into_iter()
            .flat_map(cycles),
    );
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn a_cycle_is_found_through_a_re_export() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("lib.rs", "mod a; mod b; mod c; pub use a::A;"),
        ("a.rs", "use crate::{b::B, c}; pub struct A(B);"),
        ("b.rs", "pub struct B(Box<crate::A>);"),
        ("c.rs", ""),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    assert_eq!(
        Vec::from_iter(entangled(folder.path())),
        ["a -> b", "b -> a"]
    );
}

#[test]
fn what_enforces_builds_without_the_policy_language() {
    let dependencies = |name| {
        let mut tree = Command::new(env!("CARGO"));
        tree.args([
            "tree",
            "--offline",
            "--edges=normal",
            "--prefix=none",
            "--package",
            name,
        ]);
        String::from_utf8(tree.current_dir(CRATES).output().unwrap().stdout).unwrap()
    };
    let knows_policies = |tree: &str| tree.contains("difc-policy") || tree.contains("toml");
    for name in ["difc-sandbox", "difc-broker"] {
        let tree = dependencies(name);
        assert!(
            tree.contains("difc-core") && !knows_policies(&tree),
            "{tree}"
        );
    }
    assert!(knows_policies(&dependencies("difc-monitor")));
    assert_eq!(dependencies("difc-core").lines().count(), 1);
}
