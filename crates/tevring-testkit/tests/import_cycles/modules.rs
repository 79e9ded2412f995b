//! One crate's modules, and which file defines each name that they mention.
//!
//! This goes by names alone, so it does not see which file's `impl` a method call reaches.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, ItemMod, UseTree, Visibility};

type Segments = Vec<String>;

/// For each file, the files that it imports, each with one name that shows it.
pub type Imports = BTreeMap<PathBuf, BTreeMap<PathBuf, String>>;

/// Ends the search through `use` declarations that lead back to themselves.
const MOST_HOPS: u32 = 8;

#[derive(Default)]
struct Module {
    file: PathBuf,
    parent: Option<usize>,
    children: BTreeMap<String, usize>,
    defined: BTreeSet<String>,
    aliases: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    mentioned: BTreeSet<Segments>,
    re_exported: Vec<Segments>,
}

#[derive(Clone, Copy)]
enum Target {
    Module(usize),
    ItemIn(usize),
}

/// The crate's root comes first.
#[derive(Default)]
struct Crate(Vec<Module>);

/// The imports among the files of the crate whose root is `root`.
pub fn imports(root: &Path) -> Imports {
    let mut krate = Crate::default();
    krate.add_file(root, None, root.parent().unwrap());
    let mut imports = Imports::new();
    for (at, module) in krate.0.iter().enumerate() {
        let definer = |path: &Segments| match krate.resolve(at, path, false, MOST_HOPS)? {
            Target::ItemIn(definer) => Some(definer),
            Target::Module(_) => None,
        };
        let is_from_child =
            |path: &&Segments| definer(path).is_some_and(|definer| krate.is_inside(definer, at));
        let from_elsewhere = module.re_exported.iter().filter(|path| !is_from_child(path));
        for path in module.mentioned.iter().chain(from_elsewhere) {
            let file = definer(path).map(|definer| &krate.0[definer].file);
            if let Some(file) = file.filter(|&file| *file != module.file) {
                let name = path.last().unwrap().clone();
                imports.entry(module.file.clone()).or_default().entry(file.clone()).or_insert(name);
            }
        }
    }
    imports
}

impl Crate {
    /// `folder` is where the module's children are.
    fn add_file(&mut self, file: &Path, parent: Option<usize>, folder: &Path) -> usize {
        let text = fs::read_to_string(file).unwrap_or_else(|why| panic!("{file:?}: {why}"));
        let parsed = syn::parse_file(&text).unwrap_or_else(|why| panic!("{file:?}: {why}"));
        self.add(&file.canonicalize().unwrap(), parent, folder, &parsed.items)
    }

    fn add(&mut self, file: &Path, parent: Option<usize>, folder: &Path, items: &[Item]) -> usize {
        let at = self.0.len();
        self.0.push(Module { file: file.to_owned(), parent, ..Module::default() });
        for item in items {
            match item {
                Item::Mod(child) => {
                    let index = self.add_child(at, folder, child);
                    self.0[at].children.insert(child.ident.to_string(), index);
                }
                Item::Use(item) => {
                    let is_private = matches!(item.vis, Visibility::Inherited);
                    self.0[at].add_use(&item.tree, Vec::new(), is_private);
                }
                _ => {
                    self.0[at].defined.extend(name_of(item));
                    self.0[at].scan(item.to_token_stream());
                }
            }
        }
        at
    }

    fn add_child(&mut self, parent: usize, folder: &Path, child: &ItemMod) -> usize {
        let (file, own_folder) =
            (self.0[parent].file.clone(), folder.join(child.ident.to_string()));
        if let Some((_, items)) = &child.content {
            return self.add(&file, Some(parent), &own_folder, items);
        }
        if let Some(path) = path_attribute(child) {
            let file = file.with_file_name(path);
            return self.add_file(&file, Some(parent), file.parent().unwrap());
        }
        let beside = own_folder.with_extension("rs");
        let file = if beside.exists() { beside } else { own_folder.join("mod.rs") };
        self.add_file(&file, Some(parent), &own_folder)
    }

    fn is_inside(&self, module: usize, ancestor: usize) -> bool {
        std::iter::successors(Some(module), |&at| self.0[at].parent).any(|at| at == ancestor)
    }

    /// `None` for what is outside the crate. With `is_prefix`, more segments follow `path`.
    fn resolve(&self, from: usize, path: &[String], is_prefix: bool, hops: u32) -> Option<Target> {
        let mut target = Target::Module(from);
        for (index, name) in path.iter().enumerate() {
            let Target::Module(at) = target else { break };
            target = match name.as_str() {
                "crate" => Target::Module(0),
                "self" => target,
                "super" => Target::Module(self.0[at].parent?),
                _ => match self.look_up(at, name, is_prefix || index + 1 < path.len(), hops) {
                    // A macro or an `extern` block must have defined it.
                    None if index > 0 && !self.0[at].aliases.contains_key(name) => {
                        Target::ItemIn(at)
                    }
                    found => found?,
                },
            };
        }
        Some(target)
    }

    fn look_up(&self, at: usize, name: &str, is_prefix: bool, hops: u32) -> Option<Target> {
        let (module, hops) = (&self.0[at], hops.checked_sub(1)?);
        let child = module.children.get(name).map(|&child| Target::Module(child));
        let defined = module.defined.contains(name).then_some(Target::ItemIn(at));
        let aliased = || self.resolve(at, module.aliases.get(name)?, is_prefix, hops);
        let globbed = || {
            module.globs.iter().find_map(|glob| match self.resolve(at, glob, true, hops)? {
                Target::Module(source) => self.look_up(source, name, is_prefix, hops),
                Target::ItemIn(_) => None,
            })
        };
        // A module and a function may share a name.
        if is_prefix {
            child.or_else(aliased).or(defined).or_else(globbed)
        } else {
            defined.or_else(aliased).or(child).or_else(globbed)
        }
    }
}

impl Module {
    fn add_use(&mut self, tree: &UseTree, mut path: Segments, is_private: bool) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(&step.tree, path, is_private);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|t| self.add_use(t, path.clone(), is_private));
            }
            UseTree::Glob(_) => return self.globs.push(path),
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        path.extend((name != "self").then(|| name.to_string()));
        self.aliases.insert(alias.unwrap_or_else(|| path.last().unwrap().clone()), path.clone());
        if is_private {
            self.mentioned.insert(path);
        } else {
            self.re_exported.push(path);
        }
    }

    /// Goes by tokens, so that paths inside macros count too.
    fn scan(&mut self, tokens: TokenStream) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        let mut rest = &tokens[..];
        while let [first, after @ ..] = rest {
            rest = after;
            match (first, after) {
                (TokenTree::Group(group), _) => self.scan(group.stream()),
                (TokenTree::Ident(word), [TokenTree::Group(scope), after @ ..])
                    if word == "pub" && scope.delimiter() == Delimiter::Parenthesis =>
                {
                    rest = after;
                }
                (TokenTree::Ident(word), _) if word == "use" => {
                    let tree = after.iter().take_while(|token| !is(token, ';')).cloned().collect();
                    if let Ok(tree) = syn::parse2(tree) {
                        self.add_use(&tree, Vec::new(), true);
                    }
                }
                (TokenTree::Ident(word), _) => {
                    let mut path = vec![word.to_string()];
                    while let [one, two, TokenTree::Ident(next), after @ ..] = rest
                        && is(one, ':')
                        && is(two, ':')
                    {
                        path.push(next.to_string());
                        rest = after;
                    }
                    self.mentioned.insert(path);
                }
                // A range, and then a field or a method.
                (one, [two, after @ ..]) if is(one, '.') && is(two, '.') => rest = after,
                (dot, [TokenTree::Ident(_), after @ ..]) if is(dot, '.') => rest = after,
                _ => {}
            }
        }
    }
}

fn is(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark)
}

fn path_attribute(module: &ItemMod) -> Option<String> {
    let attribute = module.attrs.iter().find(|attribute| attribute.path().is_ident("path"))?;
    let value = attribute.meta.require_name_value().ok()?.value.to_token_stream();
    Some(syn::parse2::<syn::LitStr>(value).ok()?.value())
}

fn name_of(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Union(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}
