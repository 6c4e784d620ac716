//! No circle among the top-level modules of any crate. Cargo holds the same among the crates.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

/// For each top-level module, the names that it takes from its crate's root.
type Uses = BTreeMap<String, BTreeSet<String>>;

fn first_word(text: &str) -> String {
    text.trim_start().chars().take_while(|letter| letter.is_alphanumeric() || *letter == '_').collect()
}

/// What follows each `root` in the code: `a` in `crate::a::b`, and `a` and `c` in `crate::{a::{b}, c}`.
fn names_after(root: &str, code: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for (at, _) in code.match_indices(root).filter(|(at, _)| !code[..*at].ends_with(':')) {
        let path = &code[at + root.len()..];
        names.insert(first_word(path));
        let mut depth = 0;
        for (at, letter) in path.char_indices() {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            if depth == 0 {
                break;
            }
            if depth == 1 && matches!(letter, '{' | ',') {
                names.insert(first_word(&path[at + 1..]));
            }
        }
    }
    names
}

/// Without comments, and without the unit tests at its end, which may use any layer.
fn code_of(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    code.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// The code of each of the module's files, with its depth, which is 1 for a top-level module.
fn files_of(module: &Path, depth: usize) -> Vec<(String, usize)> {
    if module.is_dir() {
        let files = fs::read_dir(module).unwrap().map(|entry| entry.unwrap().path());
        return files
            .flat_map(|file| files_of(&file, if file.ends_with("mod.rs") { depth } else { depth + 1 }))
            .collect();
    }
    let is_code = module.extension().is_some_and(|extension| extension == "rs") && !module.ends_with("tests.rs");
    if is_code { vec![(code_of(module), depth)] } else { Vec::new() }
}

fn uses_in(source: &Path) -> Uses {
    let mut uses = Uses::new();
    let mut homes = BTreeMap::new();
    for entry in fs::read_dir(source).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let names = uses.entry(module.clone()).or_default();
        for (code, depth) in files_of(&path, 1) {
            names.extend(names_after("crate::", &code));
            names.extend(names_after(&"super::".repeat(depth), &code));
            let items = code.lines().filter_map(|line| line.strip_prefix("pub ")?.split_once(' '));
            for (_, item) in items.filter(|(keyword, _)| !["use", "mod"].contains(keyword)) {
                homes.insert(first_word(item), module.clone());
            }
        }
    }
    // A name that the root exports counts for the module that defines it.
    homes.retain(|name, _| !uses.contains_key(name));
    for names in uses.values_mut() {
        *names = names.iter().map(|name| homes.get(name).unwrap_or(name).clone()).collect();
    }
    uses.retain(|module, _| module != "lib" && module != "main");
    uses
}

/// What is left when modules that use no other, or that no other uses, are taken away one by one.
fn circles(mut uses: Uses) -> Uses {
    loop {
        let before = uses.clone();
        for (module, names) in &mut uses {
            names.retain(|name| name != module && before.contains_key(name));
        }
        let used: BTreeSet<String> = uses.values().flatten().cloned().collect();
        uses.retain(|module, names| !names.is_empty() && used.contains(module));
        if uses == before {
            return uses;
        }
    }
}

#[test]
fn no_top_level_modules_use_each_other_in_a_circle() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folders = fs::read_dir(top).unwrap().map(|entry| entry.unwrap().path()).chain([top.to_owned()]);
    let crates: Vec<_> = folders.filter(|folder| folder.join("Cargo.toml").exists()).collect();
    assert!(crates.contains(&top.join("engine")));
    let mut found: BTreeMap<_, _> =
        crates.iter().map(|folder| (folder, circles(uses_in(&folder.join("src"))))).collect();
    found.retain(|_, circles| !circles.is_empty());
    assert!(found.is_empty(), "move what these modules share below them: {found:#?}");
}

#[test]
fn a_circle_is_found_through_groups_parents_and_exports() {
    let source = tempfile::tempdir().unwrap();
    fs::create_dir(source.path().join("b")).unwrap();
    for (file, code) in [
        ("lib.rs", "pub use a::*;"),
        ("a.rs", "use crate::{leaf::{x, top}, b::Thing};\npub struct Exported;"),
        ("b/inner.rs", "use super::top; use super::super::c;"),
        ("c.rs", "fn f(_: crate::Exported) {}"),
        ("leaf.rs", "// crate::a"),
        ("top.rs", "use super::a;"),
    ] {
        fs::write(source.path().join(file), code).unwrap();
    }
    assert_eq!(Vec::from_iter(circles(uses_in(source.path())).into_keys()), ["a", "b", "c"]);
}
