//! The rule about imports that docs/architecture.md states, and the compiler does not check.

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

/// Adds `module` and those within it, each with the paths that it imports. Tests are left out.
fn read(module: Module, imports: &mut BTreeMap<Module, Vec<Module>>) {
    let base = Path::new("src").join(module.join("/"));
    let text =
        fs::read_to_string(base.with_extension("rs")).or(fs::read_to_string(base.join("mod.rs")));
    let mut found = Vec::new();
    for item in syn::parse_file(&text.unwrap()).unwrap().items {
        match item {
            Item::Use(import) => flatten(&import.tree, module.clone(), &mut found),
            Item::Mod(inner) if inner.ident != "tests" => {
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
fn imports_in_the_registry_and_the_adapters_form_no_circle() {
    let mut imports = BTreeMap::new();
    ["registry", "http", "grpc"].into_iter().for_each(|top| read(vec![top.into()], &mut imports));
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
