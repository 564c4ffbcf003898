//! Which file of the library names which. A name is followed through re-exports to the file that defines it; a
//! method that another file adds to a type is not seen.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The segments of a path. A module's is counted from the crate's root.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    /// Every path that the code spells out.
    paths: Vec<Segments>,
    /// What `use` brings in, by its name here.
    imports: BTreeMap<String, Segments>,
}

pub struct Library(BTreeMap<Segments, Module>);

impl Library {
    pub fn read(src: &Path) -> Self {
        fn files(root: &Path, path: &Path) -> Vec<(String, String)> {
            match fs::read_dir(path) {
                Ok(entries) => entries.flat_map(|entry| files(root, &entry.unwrap().path())).collect(),
                Err(_) if path.extension().is_some_and(|extension| extension == "rs") => {
                    let name = path.strip_prefix(root).unwrap().to_string_lossy().replace('\\', "/");
                    vec![(name, fs::read_to_string(path).unwrap())]
                }
                Err(_) => Vec::new(),
            }
        }
        Self::of(files(src, src).iter().map(|(name, text)| (name.as_str(), text.as_str())))
    }

    /// From each file's name under `src/`, and its text.
    pub fn of<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let module = |(name, text): (&str, &str)| {
            let segments = name.trim_end_matches(".rs").split('/').filter(|s| !["mod", "lib"].contains(s));
            (segments.map(String::from).collect(), Module::parse(text))
        };
        Self(files.into_iter().map(module).collect())
    }

    /// The module that defines what `path` means in `module`. A path that leaves the crate stays in `module`.
    fn resolve(&self, module: &[String], path: &[String]) -> Segments {
        let Some((first, rest)) = path.split_first() else { return module.to_vec() };
        let child = [module, std::slice::from_ref(first)].concat();
        match (first.as_str(), self.0[module].imports.get(first)) {
            ("crate", _) => self.resolve(&[], rest),
            ("super", _) => self.resolve(&module[..module.len() - 1], rest),
            ("self", _) => self.resolve(module, rest),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest),
            (_, Some(import)) if import[0] != *first => self.resolve(module, &[import, rest].concat()),
            _ => module.to_vec(),
        }
    }

    /// The pairs of siblings, files or folders, of which the first uses the second, with a path that shows it.
    fn uses(&self) -> BTreeMap<(Segments, Segments), String> {
        let mut uses = BTreeMap::new();
        for (user, module) in &self.0 {
            for path in &module.paths {
                let used = self.resolve(user, path);
                if let Some(fork) = user.iter().zip(&used).position(|(a, b)| a != b) {
                    let evidence = || format!("{} names {}", user.join("/"), path.join("::"));
                    uses.entry((user[..=fork].to_vec(), used[..=fork].to_vec())).or_insert_with(evidence);
                }
            }
        }
        uses
    }

    /// The evidence for each use that lies on a circle, apart from uses within `knot`, a set of siblings.
    pub fn circular_uses(&self, knot: &[&str]) -> Vec<String> {
        let (uses, tied) = (self.uses(), |module: &Segments| knot.contains(&module.join("/").as_str()));
        let leads = |from: &Segments, to: &Segments| {
            let (mut reached, mut pending) = (BTreeSet::new(), vec![from]);
            while let Some(module) = pending.pop() {
                let used = uses.keys().filter(|(user, _)| user == module).map(|(_, used)| used);
                pending.extend(used.filter(|&used| reached.insert(used)));
            }
            reached.contains(to)
        };
        let circular =
            uses.iter().filter(|((user, used), _)| !(tied(user) && tied(used)) && leads(used, user));
        circular.map(|(_, shown)| shown.clone()).collect()
    }
}

impl Module {
    fn parse(text: &str) -> Self {
        // Unit tests stand at the foot of a file, and may use anything.
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
        let tokens: Vec<_> = lines.flat_map(tokens).collect();
        let (mut module, mut rest, mut previous) = (Self::default(), &tokens[..], "");
        while let [token, after @ ..] = rest {
            if is_name(token) && after.first() == Some(&"::") {
                module.read_tree(&mut rest, Vec::new(), previous == "use");
            } else {
                rest = after;
            }
            previous = token;
        }
        module
    }

    /// Takes a path, or a tree of them in braces, from the front of `tokens`.
    fn read_tree(&mut self, tokens: &mut &[&str], mut path: Segments, is_import: bool) {
        while let [name, "::", rest @ ..] = *tokens {
            path.push(name.to_string());
            *tokens = rest;
        }
        if let ["{", rest @ ..] = *tokens {
            *tokens = rest;
            while tokens[0] != "}" {
                self.read_tree(tokens, path.clone(), is_import);
                *tokens = tokens.strip_prefix(&[","]).unwrap_or(tokens);
            }
            *tokens = &tokens[1..];
            return;
        }
        let last = *tokens.split_off_first().unwrap();
        path.extend((is_name(last) && last != "self").then(|| last.to_string()));
        if is_import {
            let mut name = path.last().unwrap().clone();
            if let ["as", alias, rest @ ..] = *tokens {
                (name, *tokens) = (alias.to_string(), rest);
            }
            self.imports.insert(name, path.clone());
        }
        self.paths.push(path);
    }
}

fn is_name(token: &str) -> bool {
    token.starts_with(|c: char| c.is_alphanumeric() || c == '_')
}

/// Names, `::` and single marks.
fn tokens(mut line: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        line = line.trim_start();
        let first = if line.starts_with("::") { 2 } else { line.chars().next()?.len_utf8() };
        let name = line.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(line.len());
        let token;
        (token, line) = line.split_at(name.max(first));
        Some(token)
    })
}
