//! Compares what the audit trail says serves with what the records say, and makes the events that it lacks.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{Event, Happening, Inventory, Late, Records, Served, record::Traffic};
use crate::render::labels::{Owner, Part};
use model::{
    names::{FunctionName, ObjectName},
    platform::TargetSpec,
};

/// What serves in one target now, according to its events.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Present(pub BTreeMap<FunctionName, Deployment>);

#[derive(Debug, Clone, PartialEq)]
pub struct Deployment {
    pub release: ObjectName,
    pub since: Timestamp,
}

#[derive(Debug, Default, PartialEq)]
pub struct Comparison {
    /// The events that bring the audit trail up to date, each marked as found late.
    pub missing: Vec<Event>,
    /// Functions that serve by the audit trail and still have objects, but whose records do not say that they serve
    /// or that they ended. The records may be in the middle of being rebuilt, so compare again later.
    pub undecided: Vec<FunctionName>,
}

impl Present {
    /// Takes in the target's next event.
    pub fn apply(&mut self, event: &Event) {
        let Some(function) = &event.function else { return };
        match &event.what {
            Happening::Deployed { version, .. } => {
                let deployment = Deployment { release: version.release.name.clone(), since: event.happened_at() };
                self.0.insert(function.clone(), deployment);
            }
            Happening::Removed { .. } | Happening::Expired { .. } => drop(self.0.remove(function)),
            _ => {}
        }
    }

    pub fn compare(&self, target: &TargetSpec, records: &Records, inventory: &Inventory, now: Timestamp) -> Comparison {
        let owner = Owner { tenant: target.tenant.clone(), part: Part::Target(target.id) };
        let objects = inventory.owned_by(&owner).filter(|object| object.shows_a_deploy());
        let with_objects: BTreeSet<_> = objects.filter_map(|object| object.function.as_ref()).collect();
        let mut comparison = Comparison::default();
        for function in self.0.keys().chain(records.functions.keys()).collect::<BTreeSet<_>>() {
            let known = self.0.get(function);
            let record = records.functions.get(function).map(|record| &**record);
            let late = |what, happened_at| {
                let mut event = Event::new(target, Some(function), what, &"found late", now);
                event.origin.late = Some(Late { happened_at });
                event
            };
            match (known, record.and_then(|record| record.serving())) {
                (None, None) => {}
                (Some(known), Some(served)) if known.covers(served) => {}
                (_, Some(served)) => {
                    // Records that are older than the audit trail came from a backup, at a time that they do not say.
                    let happened_at = Some(served.since).filter(|since| known.is_none_or(|it| it.since < *since));
                    let mut event = late(deployed(target, known, served), happened_at);
                    event.commit = Some(served.commit.clone());
                    comparison.missing.push(event);
                }
                (Some(known), None) => match record.map(|record| &record.traffic) {
                    Some(Traffic::Expired(at)) => {
                        comparison.missing.push(late(Happening::Expired { rule: None }, Some(*at)));
                    }
                    None | Some(Traffic::None) if with_objects.contains(function) => {
                        comparison.undecided.push(function.clone());
                    }
                    _ => {
                        comparison.missing.push(late(Happening::Removed { release: Some(known.release.clone()) }, None))
                    }
                },
            }
        }
        comparison
    }
}

impl Deployment {
    /// A change to the triggers alone keeps the release's name, so the time is compared too.
    fn covers(&self, served: &Served) -> bool {
        self.release == served.revision.release.name && self.since >= served.since
    }
}

fn deployed(target: &TargetSpec, known: Option<&Deployment>, served: &Served) -> Happening {
    Happening::Deployed {
        version: served.revision.clone(),
        replaced: known.map(|known| known.release.clone()),
        checked: served.checked,
        rollback: false,
        because: None,
        prefix: target.shown_prefix(&served.revision.triggers).to_string(),
        archive: None,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::Record;
    use model::{names::TargetId, source::fixture};

    fn second(number: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + number).unwrap()
    }

    /// The records of one function, which has served `code` since the given second.
    fn serving(code: &str, since: i64) -> Records {
        let source =
            fixture::scan(&[("a/function.yaml", "runtime: python"), ("a/a.py", &format!("main = str # {code}"))]);
        let (name, declared) = source.functions.iter().next().unwrap();
        let revision = declared.definition.as_ref().unwrap().revision.clone();
        let served = Served::new(revision, "a".repeat(40).parse().unwrap(), second(since), true);
        let record = Record { traffic: Traffic::Serving(served), ..Record::default() };
        Records { functions: [(name.clone(), Arc::new(record))].into(), ..Records::default() }
    }

    /// Applies what is missing, checks that nothing is missing afterwards, and returns it.
    fn catch_up(present: &mut Present, records: &Records, now: i64) -> Vec<Event> {
        let target = fixture::tenant().target(TargetId::PRODUCTION);
        let compare = |present: &Present| present.compare(&target, records, &Inventory::default(), second(now));
        let missing = compare(present).missing;
        for event in &missing {
            assert!(event.origin.late.is_some());
            present.apply(event);
        }
        assert_eq!(compare(present), Comparison::default());
        missing
    }

    #[test]
    fn a_missed_deploy_is_found_with_its_own_time_and_a_missed_removal_without() {
        let mut present = Present::default();
        assert_eq!(catch_up(&mut present, &serving("1", 1), 10)[0].happened_at(), second(1));
        assert_eq!(catch_up(&mut present, &serving("2", 11), 20)[0].happened_at(), second(11));
        assert_eq!(catch_up(&mut present, &serving("2", 21), 30).len(), 1, "only the triggers changed");

        let removal = catch_up(&mut present, &Records::default(), 40).remove(0);
        assert!(matches!(removal.what, Happening::Removed { release: Some(_) }));
        assert_eq!(removal.happened_at(), second(40));
    }

    #[test]
    fn records_from_an_older_backup_do_not_rewrite_the_past() {
        let mut present = Present::default();
        catch_up(&mut present, &serving("2", 5), 10);
        assert_eq!(catch_up(&mut present, &serving("1", 1), 20)[0].happened_at(), second(20));
    }
}
