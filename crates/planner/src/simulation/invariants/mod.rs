//! What must hold, judged from the model's own knowledge and not from the planner's.

pub mod plans;
pub mod settled;
pub mod steps;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Invariant {
    UnknownIsNotEmpty,
    Idempotent,
    Converges,
    TriggersAreSound,
    Settles,
    Isolated,
    ReleasesAreWhole,
    ErrorsRemoveNothing,
    ObeysThePlan,
    LedgerIsTrue,
}

pub struct Violation {
    pub invariant: Invariant,
    pub how: String,
}

pub type Checked = Result<(), Violation>;

impl Invariant {
    pub fn broken<T>(self, how: impl Into<String>) -> Result<T, Violation> {
        Err(Violation { invariant: self, how: how.into() })
    }
}
