//! The rules about folders that docs/architecture.md states, and the compiler does not check.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{Item, UseTree};

type Module = Vec<String>;

fn flatten(tree: &UseTree, mut path: Module, found: &mut Vec<Module>) {
    match tree {
        UseTree::Path(step) => {
            match &*step.ident.to_string() {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "self" => {}
                name => path.push(name.into()),
            }
            flatten(&step.tree, path, found);
        }
        UseTree::Group(group) => {
            group.items.iter().for_each(|tree| flatten(tree, path.clone(), found))
        }
        UseTree::Name(name) => found.push([path, vec![name.ident.to_string()]].concat()),
        UseTree::Rename(_) | UseTree::Glob(_) => found.push(path),
    }
}

fn source(module: &Module) -> String {
    let base = Path::new("src").join(module.join("/"));
    fs::read_to_string(base.with_extension("rs"))
        .or(fs::read_to_string(base.join("mod.rs")))
        .unwrap()
}

/// The paths from the crate's root that a module's code spells out where it uses them.
fn inline_paths(module: &Module) -> Vec<Module> {
    let text = source(module);
    let before_tests = text.lines().take_while(|line| !line.starts_with("mod tests {"));
    let is_code = |line: &&str| !line.trim_start().starts_with("//") && !line.contains("pub(in ");
    let code = before_tests.filter(is_code);
    let words =
        code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)));
    let paths = words.filter_map(|word| word.strip_prefix("crate::"));
    paths.map(|path| path.split("::").map(Into::into).collect()).collect()
}

/// Adds `module` and those within it, each with the paths that it imports. Tests are left out.
fn read(module: Module, imports: &mut BTreeMap<Module, Vec<Module>>) {
    let mut found = inline_paths(&module);
    for item in syn::parse_file(&source(&module)).unwrap().items {
        match item {
            Item::Use(import) => flatten(&import.tree, module.clone(), &mut found),
            Item::Mod(inner) if inner.ident != "tests" && inner.content.is_none() => {
                let inner = [module.clone(), vec![inner.ident.to_string()]].concat();
                found.push(inner.clone());
                read(inner, imports);
            }
            _ => {}
        }
    }
    imports.insert(module, found);
}

#[test]
fn the_servers_modules_use_each_other_in_no_circle() {
    let mut imports = BTreeMap::new();
    for top in ["registry", "http", "grpc", "xxl", "server"] {
        read(vec![top.into()], &mut imports);
    }
    let file_of = |path: &Module| imports.keys().filter(|file| path.starts_with(file)).max();
    let mut left: BTreeMap<_, BTreeSet<_>> = (imports.iter())
        .map(|(file, paths)| {
            (file, paths.iter().filter_map(file_of).filter(|to| *to != file).collect())
        })
        .collect();
    assert!(left.len() > 40 && left.values().flatten().count() > 100);
    while let Some(leaf) = left.iter().find(|(_, to)| to.is_empty()).map(|(file, _)| *file) {
        left.remove(leaf);
        left.values_mut().for_each(|to| _ = to.remove(leaf));
    }
    assert!(left.is_empty(), "a circle lies among {left:?}");
}

#[test]
fn each_folder_imports_nothing_that_it_should_not_know() {
    for (folder, unknown) in [
        ("registry", "standalone cluster storage proto grpc http xxl sled etcd_client prost tonic"),
        ("standalone", "cluster etcd_client grpc"),
        ("cluster", "standalone sled grpc"),
        ("storage", "registry standalone cluster"),
        ("xxl", "standalone cluster storage grpc"),
    ] {
        let mut imports = BTreeMap::new();
        read(vec![folder.into()], &mut imports);
        for (file, paths) in &imports {
            for path in paths {
                // Another crate's name follows the importing module's own.
                let first = path.strip_prefix(&file[..]).unwrap_or(path).first();
                assert!(
                    !unknown.split(' ').any(|name| first.is_some_and(|first| first == name)),
                    "{file:?} imports {path:?}"
                );
            }
        }
    }
}

#[test]
fn the_registry_and_the_single_server_speak_of_no_replica() {
    for (folder, words) in
        [("registry", "replica etcd sled prost xds"), ("standalone", "replica etcd")]
    {
        let mut files = BTreeMap::new();
        read(vec![folder.into()], &mut files);
        for file in files.keys() {
            let text = source(file).to_lowercase();
            let found = text
                .split(|c: char| !c.is_alphabetic())
                .find(|word| words.split(' ').any(|bad| word.starts_with(bad)));
            assert_eq!(found, None, "{file:?}");
        }
    }
}
