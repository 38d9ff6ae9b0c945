//! The secrets and configs that functions name, from `secrets/` and `configs/` in the tenant's folder.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use secrecy::ExposeSecret;

use super::{Context, Dir, Entry, Error, Reader};
use crate::{
    limits,
    manifest::DataKey,
    names::{DataName, ObjectId, RepoPath},
    release::{DataKind, DataRef},
    sops::Values,
    yaml::{self, Diagnostic},
};

/// The values of one secret or config.
#[derive(Debug)]
pub struct Data {
    pub kind: DataKind,
    pub name: DataName,
    /// The file's blob.
    pub id: ObjectId,
    pub values: Values,
}

impl Data {
    pub fn reference(&self) -> DataRef {
        DataRef { kind: self.kind, name: self.name.clone(), version: Some(self.id) }
    }
}

/// Where a target's secrets come from.
#[derive(Debug, Clone)]
pub enum SecretSource {
    /// The tracked branch, at this root: `secrets/`, `secrets/<stage>/` or `secrets/preview/`.
    Branch(Arc<Dir>),
    /// Outside code runs without the secrets that it names.
    Withheld,
}

impl SecretSource {
    pub fn root(&self) -> Option<&Arc<Dir>> {
        match self {
            Self::Branch(root) => Some(root),
            Self::Withheld => None,
        }
    }
}

type Opened = Result<Arc<Data>, Diagnostic>;

impl Context {
    /// Reads a version that the latest commit may no longer have, from the `bytes` of its blob.
    pub fn read_data(&self, kind: DataKind, name: DataName, id: ObjectId, bytes: &[u8]) -> Result<Data, Diagnostic> {
        let values = self.read_values(kind, &self.folder(kind).child(&format!("{name}.yaml")), bytes)?;
        Ok(Data { kind, name, id, values })
    }

    fn read_values(&self, kind: DataKind, path: &RepoPath, bytes: &[u8]) -> Result<Values, Diagnostic> {
        match kind {
            DataKind::Config => read_config(path, bytes),
            DataKind::Secret => self.opener.open(path, bytes),
        }
    }

    pub(super) fn folder(&self, kind: DataKind) -> RepoPath {
        match kind {
            DataKind::Config => self.path.child("configs"),
            DataKind::Secret => self.target.secrets_folder.clone(),
        }
    }
}

/// Opens each file once for all the functions of one scan.
pub(super) struct Library<'a> {
    context: &'a Context,
    configs: &'a Reader<'a>,
    secrets: &'a Reader<'a>,
    source: &'a SecretSource,
    /// Of all that has been opened.
    bytes: Cell<usize>,
    opened: RefCell<HashMap<(DataKind, DataName), Opened>>,
}

impl<'a> Library<'a> {
    pub fn new(
        context: &'a Context,
        configs: &'a Reader<'a>,
        secrets: &'a Reader<'a>,
        source: &'a SecretSource,
    ) -> Self {
        Self { context, configs, secrets, source, bytes: Cell::new(0), opened: RefCell::default() }
    }

    pub fn withholds_secrets(&self) -> bool {
        matches!(self.source, SecretSource::Withheld)
    }

    pub fn is_over_limit(&self) -> bool {
        self.bytes.get() > limits::DATA_BYTES
    }

    /// `None` if the repo has no such file.
    pub fn open(&self, kind: DataKind, name: &DataName) -> Result<Option<Arc<Data>>, Error> {
        let (reader, folder) = (self.reader(kind), self.context.folder(kind));
        let mut path = None;
        if let (DataKind::Config, Some(variant)) = (kind, self.context.target.id.variant()) {
            path = self.find(kind, &folder.child(variant), name)?;
        }
        let path = if path.is_some() { path } else { self.find(kind, &folder, name)? };
        let Some(path) = &path else { return Ok(None) };
        if let Some(known) = self.opened.borrow().get(&(kind, name.clone())) {
            return Ok(Some(known.clone()?));
        }
        let Some((id, bytes)) = reader.small_file(path)? else { return Ok(None) };
        let data = self.read(kind, path, &bytes).map(|values| Arc::new(Data { kind, name: name.clone(), id, values }));
        self.opened.borrow_mut().insert((kind, name.clone()), data.clone());
        Ok(Some(data?))
    }

    fn reader(&self, kind: DataKind) -> &'a Reader<'a> {
        if kind == DataKind::Secret { self.secrets } else { self.configs }
    }

    /// The one file in `folder` that `name` stands for.
    fn find(&self, kind: DataKind, folder: &RepoPath, name: &DataName) -> Result<Option<RepoPath>, Error> {
        let mut found = Vec::new();
        let marks: &[_] = if kind == DataKind::Secret { &["", ".sops", ".enc"] } else { &[""] };
        let files = marks.iter().flat_map(|mark| ["yaml", "yml", "json"].map(|end| format!("{name}{mark}.{end}")));
        for path in files.map(|file| folder.child(&file)) {
            found.extend(matches!(self.reader(kind).resolve(&path)?, Some((_, Entry::File { .. }))).then_some(path));
        }
        if let [path, other, ..] = &found[..] {
            return Err(Diagnostic::error(path.as_str(), format!("{other} has the same name"))
                .hint("delete one")
                .into());
        }
        Ok(found.pop())
    }

    pub fn has_production_secret(&self, name: &DataName) -> bool {
        !matches!(self.find(DataKind::Secret, &self.context.path.child("secrets"), name), Ok(None))
    }

    /// A file among the secrets that was probably meant to be `name`.
    pub fn file_named_like(&self, name: &DataName) -> Option<RepoPath> {
        let folder = self.context.folder(DataKind::Secret);
        let Ok(Some((_, Entry::Dir(dir)))) = self.secrets.resolve(&folder) else { return None };
        let is_like = |file: &str| {
            let stem = file.split('.').next().unwrap_or_default().to_lowercase().replace('_', "-");
            stem.trim_start_matches("secret-").trim_end_matches("-secret") == name.as_str()
        };
        let mut files = dir.entries().filter(|(_, entry)| matches!(entry, Entry::File { .. }));
        files.find(|(file, _)| is_like(file)).map(|(file, _)| folder.child(file))
    }

    fn read(&self, kind: DataKind, path: &RepoPath, bytes: &[u8]) -> Result<Values, Diagnostic> {
        let refuse =
            |message: String| Err(Diagnostic::error(path.as_str(), message).hint("keep large data with the code"));
        let too_much = || {
            let (total, key) = (limits::DATA_BYTES >> 20, limits::BYTES_PER_KEY);
            refuse(format!("the secrets and configs in use take more than {total} MiB, with {key} bytes for each key"))
        };
        if self.is_over_limit() {
            return too_much();
        }
        let values = self.context.read_values(kind, path, bytes);
        // A file that is refused has been parsed all the same.
        self.bytes.update(|total| total + values.as_ref().map_or(bytes.len(), cost_of_values));
        let values = values?;
        if size_of_values(&values) as u64 > limits::MANIFEST_BYTES {
            return refuse(format!("its aliases expand to more than {} KiB", limits::MANIFEST_BYTES / limits::KIB));
        }
        if self.is_over_limit() { too_much() } else { Ok(values) }
    }
}

fn size_of_values(values: &Values) -> usize {
    values.iter().map(|(key, value)| key.as_str().len() + value.expose_secret().len()).sum()
}

/// What `values` count for against [`limits::DATA_BYTES`].
pub(super) fn cost_of_values(values: &Values) -> usize {
    size_of_values(values) + values.len() * limits::BYTES_PER_KEY
}

fn read_config(path: &RepoPath, bytes: &[u8]) -> Result<Values, Diagnostic> {
    let mut problems = Vec::new();
    let values: Option<BTreeMap<DataKey, String>> = yaml::parse_one(path.as_str(), bytes)?.read(&mut problems);
    match problems.into_iter().next() {
        Some(problem) if problem.hint.is_none() => Err(problem.hint("write one `key: value` for each file to mount")),
        Some(problem) => Err(problem),
        None => Ok(values.into_iter().flatten().map(|(key, value)| (key, value.into())).collect()),
    }
}
