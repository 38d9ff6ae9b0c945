//! Which command the services run for.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Read each repo once, and write nothing.
    Look,
    /// Read each repo once, and deploy it.
    Once,
    /// Keep fetching and deploying until stopped.
    Serve,
}
