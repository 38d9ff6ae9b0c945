//! Repos in memory, for tests.

#![allow(clippy::unwrap_used, reason = "a fixture fails by panicking, as tests do")]

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use sha1::{Digest, Sha1};

use super::{Blobs, Context, Dir, Entry, Scanner, SecretSource, Source, Unreadable};
use crate::{
    names::{ObjectId, RepoPath, TargetId},
    platform::{Platform, RepoUrl, Tenant},
};

#[derive(Default)]
pub struct Repo(HashMap<ObjectId, Vec<u8>>);

impl Blobs for Repo {
    fn size(&self, id: ObjectId) -> Result<u64, Unreadable> {
        Ok(self.0[&id].len() as u64)
    }

    fn read(&self, id: ObjectId) -> Result<Vec<u8>, Unreadable> {
        Ok(self.0[&id].clone())
    }
}

impl Repo {
    /// A text that starts with `-> ` makes a symlink, `#!` an executable, and `submodule` a submodule.
    pub fn tree<P: AsRef<str>, T: AsRef<str>>(&mut self, files: &[(P, T)]) -> Arc<Dir> {
        let mut entries = BTreeMap::new();
        let mut folders: BTreeMap<&str, Vec<(&str, &str)>> = BTreeMap::new();
        for (path, text) in files.iter().map(|(path, text)| (path.as_ref(), text.as_ref())) {
            if let Some((folder, rest)) = path.split_once('/') {
                folders.entry(folder).or_default().push((rest, text));
                continue;
            }
            let entry = match text.strip_prefix("-> ") {
                Some(target) => Entry::Link(self.blob(target)),
                None if text == "submodule" => Entry::Submodule,
                None => Entry::File { id: self.blob(text), executable: text.starts_with("#!") },
            };
            entries.insert(path, entry);
        }
        for (name, files) in folders {
            entries.insert(name, Entry::Dir(self.tree(&files)));
        }
        let listing: Vec<_> = entries.iter().map(|(name, entry)| (name, entry.identity())).collect();
        Arc::new(Dir::new(self.blob(&format!("{listing:?}")), entries))
    }

    fn blob(&mut self, text: &str) -> ObjectId {
        let id = ObjectId::from_bytes(&Sha1::digest(format!("blob {}\0{text}", text.len()))).unwrap();
        self.0.insert(id, text.into());
        id
    }
}

pub fn tenant() -> Tenant {
    Tenant::new("acme".parse().unwrap(), RepoUrl::Local("acme".into()))
}

pub fn context(target_id: TargetId) -> Context {
    let (target, runtimes) = (tenant().target(target_id), Platform::default().runtimes);
    Context {
        target,
        runtimes,
        path: RepoPath::default(),
        fission_namespace: "fission".parse().unwrap(),
        opener: super::Opener::ShapeOnly,
        signing_keys: Vec::new(),
    }
}

pub fn scan_in<P: AsRef<str>, T: AsRef<str>>(context: Context, files: &[(P, T)]) -> Source {
    let mut repo = Repo::default();
    let root = repo.tree(files);
    Scanner::new(context).scan(&root, &SecretSource::Branch(root.clone()), &repo).unwrap()
}

pub fn scan<P: AsRef<str>, T: AsRef<str>>(files: &[(P, T)]) -> Source {
    scan_in(context(TargetId::PRODUCTION), files)
}
