//! Limits on the size of untrusted input. `docs/limits.md` lists these for users.

pub const KIB: u64 = 1024;
pub const MIB: u64 = 1024 * KIB;

/// The most that one fetch from a git server may download.
pub const PACK_BYTES: u64 = 512 * MIB;
pub const PACK_OBJECTS: usize = 2_000_000;
/// The most that an HTTP server may send to list its branches, tags and pull requests.
pub const REFS_BYTES: u64 = 64 * MIB;
/// The largest file anywhere in the fetched history, packed or not.
pub const OBJECT_BYTES: u64 = 128 * MIB;
/// The most files and folders in one commit, counting a folder each time that it appears.
pub const REPO_ENTRIES: u64 = 200_000;
pub const TREE_DEPTH: usize = 64;
/// The size of one function's source, unpacked. No single file can be larger.
pub const SOURCE_BYTES: u64 = 100 * MIB;
pub const SOURCE_FILES: usize = 20_000;
/// The most source files of all functions together, counting shared code each time that it is packed.
pub const TOTAL_SOURCE_FILES: usize = 1_000_000;
pub const FUNCTIONS: usize = 2_000;
/// The most files under `secrets/`.
pub const SECRETS: usize = 2_000;
/// The size of one `function.yaml`, secret or config.
pub const MANIFEST_BYTES: u64 = 512 * KIB;
/// The size of a `pyproject.toml` or of a Python lock file.
pub const LOCK_BYTES: u64 = 4 * MIB;
/// The size of a function's installed dependencies as an archive, which is the most that Fission stores.
pub const DEPENDENCY_BYTES: u64 = 256 * MIB;
/// The size of that archive's list of files, which is enough for about 60,000.
pub const DEPENDENCY_INDEX_BYTES: u64 = 8 * MIB;
/// The most keys and values in one `function.yaml`, which is enough for about a thousand functions.
pub const MANIFEST_NODES: usize = 20_000;
/// The size of all `function.yaml` files together.
pub const TOTAL_MANIFEST_BYTES: usize = 16 << 20;
/// The total size of the secrets and configs that a tenant's functions use.
pub const DATA_BYTES: usize = 32 << 20;
/// What each key adds to that, since it takes memory in several copies however short it is.
pub const BYTES_PER_KEY: usize = 256;
/// The most problems that are kept for one function or file, as more would only bury the first.
pub const PROBLEMS: usize = 50;
/// Once a commit has this many, each further function or file keeps only one.
pub const TOTAL_PROBLEMS: usize = 500;
/// More routes than this could not fit into [`SETTINGS_BYTES`].
pub const ROUTES: usize = 256;
pub const PLATFORM_BYTES: u64 = 8 * MIB;
/// The size of one function's settings as they are kept in its record.
pub const SETTINGS_BYTES: usize = 8 * 1024;
/// The most checks of one function.
pub const CHECKS: usize = 20;
/// The part of a function's answer that a check searches, or that `invoke` shows.
pub const ANSWER_BYTES: usize = 1 << 20;
/// The most that `dev` sends for one save, compressed.
pub const DEV_PACK_BYTES: u64 = 16 * MIB;
/// A run of `dev` ends after this long with no save.
pub const DEV_IDLE: crate::values::Span = crate::values::Span::seconds(1800);
pub const YAML_DEPTH: usize = 32;
/// The part of a build or start-up log that is kept.
pub const LOG_BYTES: usize = 256 * 1024;
