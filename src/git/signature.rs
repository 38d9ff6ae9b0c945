//! Who signed a commit, for tenants that must sign with a listed SSH key.

use git2::{ErrorCode, ObjectFormat, Oid};
use ssh_key::{HashAlg, SshSig};

use super::{Error, Objects};
use model::{names::CommitId, platform::SigningKey};
use planner::Signature;

/// Keeps a signature that was made for a file or a login from passing as a commit's.
const PURPOSE: &str = "git";

impl Objects<'_> {
    /// Checks the commit's signature against `keys`, or returns `None` if there are no keys.
    ///
    /// Call [`Self::commit`] first, since that refuses a commit which is too large to load.
    pub fn signature(&self, commit: &CommitId, keys: &[SigningKey]) -> Result<Option<Signature>, Error> {
        if keys.is_empty() {
            return Ok(None);
        }
        let format = self.repo.object_format();
        let header = if format == ObjectFormat::Sha256 { "gpgsig-sha256" } else { "gpgsig" };
        let verdict = match self.repo.extract_signature(&Oid::from_str_ext(commit.as_str(), format)?, Some(header)) {
            Ok((signature, content)) => verify(&signature, &content, keys),
            Err(error) if error.code() == ErrorCode::NotFound => Err("is not signed".to_owned()),
            Err(error) => return Err(error.into()),
        };
        Ok(Some(verdict.map_or_else(Signature::Untrusted, |key| Signature::Signer(key.signer()))))
    }
}

fn verify<'k>(signature: &[u8], content: &[u8], keys: &'k [SigningKey]) -> Result<&'k SigningKey, String> {
    let signature = SshSig::from_pem(signature).map_err(|_| "has a signature that is not an SSH signature")?;
    let claimed = signature.public_key();
    let listed = keys.iter().find(|key| key.public().key_data() == claimed).ok_or_else(|| {
        format!(
            "is signed with {}, which is not among the tenant's `signingKeys`",
            claimed.fingerprint(HashAlg::Sha256)
        )
    })?;
    listed.public().verify(PURPOSE, content, &signature).map_err(|_| "was changed after it was signed")?;
    Ok(listed)
}
