//! Reads a crate's source with `syn`, and works out what each path in it refers to.
//!
//! Code under `#[cfg(test)]` is left out. A `use` within a function counts for its whole module.

use std::collections::{BTreeMap, BTreeSet};

use syn::buffer::{Cursor, TokenBuffer};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree, Visibility};

/// The segments of a path. An absolute one begins with `crate` or with another crate's name.
pub type Segments = Vec<String>;

/// The modules of a crate, by their absolute paths.
#[derive(Default)]
pub struct SourceTree {
    modules: BTreeMap<Segments, Module>,
}

#[derive(Default)]
struct Module {
    file: String,
    /// The names of the items that are defined here, apart from modules.
    items: BTreeSet<String>,
    /// The names of the structs, enums, unions, traits and type aliases among them.
    types: Vec<String>,
    /// What each name that a `use` brings in stands for, as written.
    imports: BTreeMap<String, Segments>,
    /// Each path that the module names, as written, and whether it is only a `pub use`. A glob ends
    /// with `*`, a macro with `!`, and a method is one segment that begins with a dot.
    paths: Vec<(Segments, bool)>,
}

/// One place where a file names something.
pub struct Mention<'a> {
    pub file: &'a str,
    /// The top-level module that the file belongs to. Empty for the crate's root.
    pub module: &'a str,
    /// The absolute path by which the file names it.
    pub path: Segments,
    /// The absolute path of its definition, at the end of any re-exports.
    pub definition: Segments,
    /// The file only passes it on, with `pub use`.
    pub is_reexport: bool,
}

impl SourceTree {
    /// Follows the `mod` items from `lib.rs`. `read` takes a path below `src`.
    pub fn load(read: &dyn Fn(&str) -> Option<String>) -> Self {
        let mut loader = Loader { tree: Self::default(), scope: vec!["crate".into()], read };
        loader.load_file("lib.rs".into());
        loader.tree
    }

    pub fn top_level_modules(&self) -> impl Iterator<Item = &str> {
        self.modules.keys().filter(|path| path.len() == 2).map(|path| path[1].as_str())
    }

    /// The name of each type, with the file that defines it.
    pub fn types(&self) -> impl Iterator<Item = (&str, &str)> {
        self.modules.values().flat_map(|module| {
            module.types.iter().map(|name| (name.as_str(), module.file.as_str()))
        })
    }

    pub fn mentions(&self) -> impl Iterator<Item = Mention<'_>> {
        self.modules.iter().flat_map(move |(scope, module)| {
            module.paths.iter().map(move |(written, is_reexport)| {
                let path = self.absolute(scope, written);
                Mention {
                    file: &module.file,
                    module: scope.get(1).map_or("", String::as_str),
                    definition: self.follow_reexports(&path),
                    path,
                    is_reexport: *is_reexport,
                }
            })
        })
    }

    /// The file that defines an item of this crate. `None` for a module, or another crate's item.
    pub fn file_of(&self, definition: &[String]) -> Option<&str> {
        let (module, rest) = self.split_at_module(definition)?;
        let name = rest.first()?;
        (name == "*" || module.items.contains(name)).then_some(&module.file)
    }

    /// The innermost module that an absolute path goes through, and the segments after it.
    fn split_at_module<'a>(&self, path: &'a [String]) -> Option<(&Module, &'a [String])> {
        // The last segment is not tried, since a function may have the name of a module.
        (1..path.len()).rev().find_map(|at| Some((self.modules.get(&path[..at])?, &path[at..])))
    }

    /// Replaces the first segment of a path that is written in the module `scope`.
    fn absolute(&self, scope: &[String], written: &[String]) -> Segments {
        let (first, rest) = (written[0].as_str(), &written[1..]);
        let module = &self.modules[scope];
        let in_scope = [scope, written].concat();
        match first {
            "self" if !rest.is_empty() => [scope, rest].concat(),
            "super" => {
                let levels = written.iter().take_while(|segment| *segment == "super").count();
                [&scope[..scope.len() - levels], &written[levels..]].concat()
            }
            _ if !rest.is_empty() && self.modules.contains_key(&in_scope[..=scope.len()]) => {
                in_scope
            }
            _ => match module.imports.get(first) {
                // After `use memchr::memchr`, a longer path begins with the crate.
                Some(target) if target[0] == first && (!rest.is_empty() || target.len() == 1) => {
                    written.to_vec()
                }
                Some(target) => self.absolute(scope, &[target, rest].concat()),
                None if module.items.contains(first) => in_scope,
                None => written.to_vec(),
            },
        }
    }

    fn follow_reexports(&self, path: &[String]) -> Segments {
        let Some((module, rest)) = self.split_at_module(path) else { return path.to_vec() };
        let scope = &path[..path.len() - rest.len()];
        if module.items.contains(&rest[0]) {
            return path.to_vec();
        }
        if let Some(target) = module.imports.get(&rest[0]) {
            return self.follow_reexports(&self.absolute(scope, &[target, &rest[1..]].concat()));
        }
        let globs = module.paths.iter().filter_map(|(written, is_reexport)| {
            written.strip_suffix(&["*".to_owned()]).filter(|_| *is_reexport)
        });
        globs
            .map(|glob| self.follow_reexports(&self.absolute(scope, &[glob, rest].concat())))
            .find(|definition| self.file_of(definition).is_some())
            .unwrap_or_else(|| path.to_vec())
    }
}

/// Walks the syntax, and fills in the module at `scope`.
struct Loader<'a> {
    tree: SourceTree,
    scope: Segments,
    read: &'a dyn Fn(&str) -> Option<String>,
}

impl Loader<'_> {
    fn module(&mut self) -> &mut Module {
        self.tree.modules.entry(self.scope.clone()).or_default()
    }

    fn load_file(&mut self, file: String) {
        let text = (self.read)(&file).unwrap_or_else(|| panic!("there is no {file}"));
        let syntax = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file}: {error}"));
        self.module().file = file;
        self.visit_file(&syntax);
    }

    fn add_path(&mut self, path: Segments) {
        self.module().paths.push((path, false));
    }

    fn add_use(&mut self, prefix: &[String], tree: &UseTree, is_reexport: bool) {
        let with = |segment: String| match segment.as_str() {
            "self" if !prefix.is_empty() => prefix.to_vec(),
            _ => [prefix, &[segment]].concat(),
        };
        let (path, alias) = match tree {
            UseTree::Path(path) => {
                return self.add_use(&with(path.ident.to_string()), &path.tree, is_reexport);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|item| self.add_use(prefix, item, is_reexport));
            }
            UseTree::Name(name) => (with(name.ident.to_string()), None),
            UseTree::Rename(rename) => {
                (with(rename.ident.to_string()), Some(rename.rename.to_string()))
            }
            UseTree::Glob(_) => (with("*".into()), None),
        };
        let name = alias.unwrap_or_else(|| path.last().unwrap().clone());
        if name != "*" {
            self.module().imports.insert(name, path.clone());
        }
        self.module().paths.push((path, is_reexport));
    }

    /// Finds the paths in the arguments of a macro or an attribute, which are only tokens.
    fn add_paths_in_tokens(&mut self, mut cursor: Cursor) {
        let mut follows_dot = false;
        while let Some((_, next)) = cursor.token_tree() {
            if let Some((inside, ..)) = cursor.any_group() {
                self.add_paths_in_tokens(inside);
            }
            let Some((first, mut rest)) = cursor.ident() else {
                // The two dots of a range are followed by a path, and not by a method.
                follows_dot = skip_punctuation(cursor, ".").is_some() && !follows_dot;
                cursor = next;
                continue;
            };
            let mut path = vec![format!("{}{first}", if follows_dot { "." } else { "" })];
            while let Some((segment, after)) = skip_punctuation(rest, "::").and_then(Cursor::ident)
            {
                path.push(segment.to_string());
                rest = after;
            }
            if skip_punctuation(rest, "!").is_some_and(|after| after.any_group().is_some()) {
                path.last_mut().unwrap().push('!');
            }
            self.add_path(path);
            follows_dot = false;
            cursor = rest;
        }
    }
}

fn skip_punctuation<'a>(cursor: Cursor<'a>, marks: &str) -> Option<Cursor<'a>> {
    marks.chars().try_fold(cursor, |cursor, mark| {
        let (found, rest) = cursor.punct()?;
        (found.as_char() == mark).then_some(rest)
    })
}

fn segments(path: &syn::Path) -> Segments {
    path.segments.iter().map(|segment| segment.ident.to_string()).collect()
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

impl<'ast> Visit<'ast> for Loader<'_> {
    fn visit_item(&mut self, item: &'ast Item) {
        let (attributes, name, is_type) = match item {
            Item::Struct(item) => (&item.attrs, Some(&item.ident), true),
            Item::Enum(item) => (&item.attrs, Some(&item.ident), true),
            Item::Union(item) => (&item.attrs, Some(&item.ident), true),
            Item::Trait(item) => (&item.attrs, Some(&item.ident), true),
            Item::Type(item) => (&item.attrs, Some(&item.ident), true),
            Item::Const(item) => (&item.attrs, Some(&item.ident), false),
            Item::Static(item) => (&item.attrs, Some(&item.ident), false),
            Item::Fn(item) => (&item.attrs, Some(&item.sig.ident), false),
            Item::Macro(item) => (&item.attrs, item.ident.as_ref(), false),
            Item::Impl(item) => (&item.attrs, None, false),
            Item::Mod(item) => (&item.attrs, None, false),
            Item::Use(item) => (&item.attrs, None, false),
            _ => return visit::visit_item(self, item),
        };
        if is_for_tests(attributes) {
            return;
        }
        if let Some(name) = name {
            self.module().items.insert(name.to_string());
            if is_type {
                self.module().types.push(name.to_string());
            }
        }
        visit::visit_item(self, item);
    }

    fn visit_impl_item_fn(&mut self, method: &'ast syn::ImplItemFn) {
        if !is_for_tests(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_item_mod(&mut self, item: &'ast syn::ItemMod) {
        let outer_file = self.module().file.clone();
        self.scope.push(item.ident.to_string());
        if item.content.is_some() {
            self.module().file = outer_file;
            visit::visit_item_mod(self, item);
        } else {
            let stem = self.scope[1..].join("/");
            let has_own_file = (self.read)(&format!("{stem}.rs")).is_some();
            self.load_file(stem + if has_own_file { ".rs" } else { "/mod.rs" });
        }
        self.scope.pop();
    }

    fn visit_item_use(&mut self, item: &'ast syn::ItemUse) {
        self.add_use(&[], &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    /// The path in `pub(in crate::a)` imports nothing.
    fn visit_visibility(&mut self, _: &'ast Visibility) {}

    fn visit_path(&mut self, path: &'ast syn::Path) {
        self.add_path(segments(path));
        visit::visit_path(self, path);
    }

    fn visit_expr_method_call(&mut self, call: &'ast syn::ExprMethodCall) {
        self.add_path(vec![format!(".{}", call.method)]);
        visit::visit_expr_method_call(self, call);
    }

    fn visit_macro(&mut self, call: &'ast syn::Macro) {
        let mut path = segments(&call.path);
        path.last_mut().unwrap().push('!');
        self.add_path(path);
        self.add_paths_in_tokens(TokenBuffer::new2(call.tokens.clone()).begin());
    }

    fn visit_meta_list(&mut self, list: &'ast syn::MetaList) {
        self.add_paths_in_tokens(TokenBuffer::new2(list.tokens.clone()).begin());
    }
}
