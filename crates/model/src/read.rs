//! Unknown is not empty.

/// The result of looking at something outside. Only a complete read may lead to a deletion.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Read<T> {
    Complete(T),
    /// Why it could not be read, for people.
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
