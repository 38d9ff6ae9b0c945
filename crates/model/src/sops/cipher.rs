//! One encrypted value: `ENC[AES256_GCM,data:…,iv:…,tag:…,type:…]`.

use std::fmt;

use aes_gcm::{
    AesGcm,
    aead::{Aead, KeyInit, Payload, consts::U32},
    aes::Aes256,
};
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};

/// SOPS uses a 32-byte nonce, where most AES-GCM uses 12.
const NONCE_BYTES: usize = 32;
const TAG_BYTES: usize = 16;
const KEY_BYTES: usize = 32;

/// The key that encrypts every value of one file.
pub struct FileKey(AesGcm<Aes256, U32>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ciphertext {
    data: Vec<u8>,
    nonce: [u8; NONCE_BYTES],
    tag: [u8; TAG_BYTES],
    /// The YAML type of the plain value. It is not authenticated.
    kind: String,
}

impl FileKey {
    pub fn new(bytes: &[u8; KEY_BYTES]) -> Self {
        Self(AesGcm::new(bytes.into()))
    }

    /// Binds `plain` to `context`, so that it cannot be moved to another place in the file.
    pub fn seal(&self, plain: &[u8], context: &str, nonce: [u8; NONCE_BYTES]) -> Option<Ciphertext> {
        let sealed = self.0.encrypt(&nonce.into(), Payload { msg: plain, aad: context.as_bytes() }).ok()?;
        let (data, tag) = sealed.split_last_chunk()?;
        Some(Ciphertext { data: data.to_vec(), nonce, tag: *tag, kind: "str".into() })
    }

    pub fn open(&self, value: &Ciphertext, context: &str) -> Option<Vec<u8>> {
        let sealed = [value.data.as_slice(), &value.tag].concat();
        self.0.decrypt(&value.nonce.into(), Payload { msg: &sealed, aad: context.as_bytes() }).ok()
    }
}

impl Ciphertext {
    pub const OPENING: &str = "ENC[AES256_GCM,";

    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.strip_prefix(Self::OPENING)?.strip_suffix(']')?.splitn(4, ',');
        let mut part = |label: &str| parts.next()?.strip_prefix(label);
        let data = BASE64.decode(part("data:")?).ok()?;
        let nonce = BASE64.decode(part("iv:")?).ok()?.try_into().ok()?;
        let tag = BASE64.decode(part("tag:")?).ok()?.try_into().ok()?;
        Some(Self { data, nonce, tag, kind: part("type:")?.into() })
    }

    pub fn is_boolean(&self) -> bool {
        self.kind == "bool"
    }
}

impl fmt::Display for Ciphertext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [data, nonce, tag] = [self.data.as_slice(), &self.nonce, &self.tag].map(|bytes| BASE64.encode(bytes));
        write!(f, "{}data:{data},iv:{nonce},tag:{tag},type:{}]", Self::OPENING, self.kind)
    }
}
