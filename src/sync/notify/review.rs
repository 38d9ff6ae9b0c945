//! Puts what a change to the platform file would do into a status and a comment. Pure.

use std::collections::BTreeMap;

use crate::forge::{MAX_COMMENT_BYTES, State, quote};
use model::{
    names::TenantName,
    text::{count, one_line},
};
use planner::Impact;

const MAX_CELL_CHARS: usize = 300;

pub(in crate::sync) enum Review {
    /// Why the file cannot be used.
    Invalid(String),
    /// The tenants that it changes, each with what it does to them, or why that is not known.
    Valid(BTreeMap<TenantName, Result<Impact, String>>),
}

impl Review {
    pub fn is_complete(&self) -> bool {
        !matches!(self, Self::Valid(tenants) if tenants.values().any(Result::is_err))
    }

    /// A tenant whose outcome is not known counts as harmed, so that green always means that all were looked at.
    pub fn status(&self) -> (State, String) {
        let tenants = match self {
            Self::Invalid(cause) => return (State::Failure, cause.clone()),
            Self::Valid(tenants) => tenants,
        };
        let mut harmed = tenants.iter().filter(|(_, impact)| impact.as_ref().is_ok_and(Impact::is_harmful));
        let unknown = tenants.iter().find_map(|(name, impact)| Some((name, impact.as_ref().err()?)));
        match (harmed.next(), unknown) {
            (Some((name, impact)), _) => {
                let (effect, what) = lines(impact).swap_remove(0);
                (State::Failure, format!("Harms {}; {name} {effect}: {what}", count(1 + harmed.count(), "tenant")))
            }
            (None, Some((name, cause))) => (State::Failure, format!("Cannot tell for {name}: {cause}")),
            (None, None) => (State::Success, format!("Changes {}, and harms none", count(tenants.len(), "tenant"))),
        }
    }

    pub fn comment(&self) -> String {
        let tenants = match self {
            Self::Invalid(cause) => return format!("The platform file is invalid:\n\n{}", quote::block(cause, 4000)),
            Self::Valid(tenants) if tenants.is_empty() => return "Merging this changes no tenant.\n".to_owned(),
            Self::Valid(tenants) => tenants,
        };
        let mut ordered: Vec<_> = tenants.iter().collect();
        ordered.sort_by_key(|(_, impact)| impact.as_ref().is_ok_and(|impact| !impact.is_harmful()));
        let mut text = "What merging this would do:\n\n| Tenant | Effect | |\n|---|---|---|\n".to_owned();
        for (name, impact) in ordered {
            if text.len() > MAX_COMMENT_BYTES / 2 {
                return text + "\nThere are more. `fission-gitops diff --config` lists them all.\n";
            }
            for (effect, what) in lines(impact) {
                text += &format!("| {name} | {effect} | {} |\n", quote::span(&one_line(&what, MAX_CELL_CHARS)));
            }
        }
        text
    }
}

/// At least one, and the harmful ones first.
fn lines(impact: &Result<Impact, String>) -> Vec<(&'static str, String)> {
    match impact {
        Err(cause) => vec![("unknown", cause.clone())],
        Ok(impact) if *impact == Impact::default() => vec![("changed", "nothing that serves would notice".to_owned())],
        Ok(impact) => impact.lines().collect(),
    }
}
