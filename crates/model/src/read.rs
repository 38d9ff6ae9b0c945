//! Keeps a failed read apart from an empty one, so that an outage is never taken for a deletion.

/// The result of reading something external, such as a repo. Only a complete read may lead to a deletion.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Read<T> {
    Complete(T),
    /// The read failed, for the reason in this message.
    Unknown(String),
}

impl<T> Read<T> {
    pub fn complete(&self) -> Option<&T> {
        match self {
            Self::Complete(value) => Some(value),
            Self::Unknown(_) => None,
        }
    }

    pub fn cause(&self) -> Option<&str> {
        match self {
            Self::Complete(_) => None,
            Self::Unknown(cause) => Some(cause),
        }
    }
}

impl<T, E: std::error::Error> From<Result<T, E>> for Read<T> {
    fn from(result: Result<T, E>) -> Self {
        result.map_or_else(|error| Self::Unknown(crate::text::causes(&error)), Self::Complete)
    }
}
