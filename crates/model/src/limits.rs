//! What an untrusted repo may bring. `docs/limits.md` lists these for users.

pub const KIB: u64 = 1024;
pub const MIB: u64 = 1024 * KIB;

/// One fetch from a git server.
pub const PACK_BYTES: u64 = 512 * MIB;
pub const PACK_OBJECTS: usize = 2_000_000;
/// What an HTTP server may send to list its branches, tags and pull requests.
pub const REFS_BYTES: u64 = 64 * MIB;
/// Any one file in the history that is fetched, packed or not.
pub const OBJECT_BYTES: u64 = 128 * MIB;
/// Files and folders in one commit, counting a folder each time that it appears.
pub const REPO_ENTRIES: u64 = 200_000;
pub const TREE_DEPTH: usize = 64;
/// One function's source, unpacked. No single file can be larger.
pub const SOURCE_BYTES: u64 = 100 * MIB;
pub const SOURCE_FILES: usize = 20_000;
/// All functions together, counting shared code each time that it is packed.
pub const TOTAL_SOURCE_FILES: usize = 1_000_000;
pub const FUNCTIONS: usize = 2_000;
/// Files under `secrets/`.
pub const SECRETS: usize = 2_000;
/// A `function.yaml`, secret or config.
pub const MANIFEST_BYTES: u64 = 512 * KIB;
/// The secrets and configs that a tenant's functions use, together.
pub const DATA_BYTES: usize = 32 << 20;
pub const PLATFORM_BYTES: u64 = 8 * MIB;
/// One function's settings as they are kept in its record.
pub const SETTINGS_BYTES: usize = 8 * 1024;
pub const YAML_DEPTH: usize = 32;
/// The part of a build or start-up log that is kept.
pub const LOG_BYTES: usize = 256 * 1024;
