//! Seeded streams of calls, judged after every few calls as the server does.

use fastrand::Rng;
use model::source::fixture;

use super::*;

/// How a release answers.
#[derive(Clone, Copy)]
struct Behaviour {
    failing: f64,
    seconds: f64,
}

const CLEAN: Behaviour = Behaviour { failing: 0.0, seconds: 0.02 };

fn failing(share: f64) -> Behaviour {
    Behaviour { failing: share, ..CLEAN }
}

/// A tenth of the calls that do not fail get a 404.
fn draw(rng: &mut Rng, behaviour: Behaviour, number: u64) -> Calls {
    let failed = (0..number).filter(|_| rng.f64() < behaviour.failing).count() as u64;
    let missed = (number - failed) / 10;
    let answered = |number, status| Calls::answered(number, status, true);
    (answered(failed, 500) + answered(missed, 404) + answered(number - failed - missed, 200)).taking(behaviour.seconds)
}

fn trial(gradual: Option<Gradual>) -> Trial {
    let source = fixture::scan(&[("a/function.yaml", "runtime: python"), ("a/main.py", "main = str")]);
    let revision = source.functions.values().next().unwrap().definition.as_ref().unwrap().revision.clone();
    let baseline = [revision.release.name.clone()].into();
    Trial { revision, baseline, since: Timestamp::UNIX_EPOCH, gradual: gradual.map(Arc::new) }
}

fn counts(own: Calls, baseline: Recent) -> Counts {
    Counts { own, baseline, ..Counts::default() }
}

/// Plays a trial at `rate` calls a second, after `before` calls of the old release. Returns its end and its calls.
fn play(trial: &Trial, rng: &mut Rng, (old, before): (Behaviour, u64), new: Behaviour, rate: u64) -> (Finding, Calls) {
    let (mut baseline, mut calls) = (Recent::default(), Calls::default());
    baseline.add(draw(rng, old, before));
    for second in 1.. {
        calls += draw(rng, new, rate);
        if trial.gradual.is_some() {
            baseline.add(draw(rng, old, 3 * rate));
        }
        match trial.judge(&counts(calls, baseline), Span::seconds(second).after(trial.since)) {
            Finding::Undecided => {}
            finding => return (finding, calls),
        }
    }
    unreachable!()
}

#[test]
fn fewer_than_one_good_release_in_a_thousand_is_taken_back() {
    let mut rng = Rng::with_seed(1);
    let releases = std::env::var("RELEASES").map_or(200, |number| number.parse().unwrap());
    for (name, trial) in [("watched", trial(None)), ("gradual", trial(Some(Gradual::default())))] {
        let (mut played, mut taken_back) = (0, 0);
        for share in [0.0, 0.001, 0.01, 0.02, 0.05, 0.1] {
            for before in [0, 3, 20, 200, 2000] {
                let old = (failing(share), before);
                let ends = (0..releases).map(|number| play(&trial, &mut rng, old, old.0, [1, 5][number % 2]).0);
                let failed = ends.filter(|end| *end != Finding::Passed).count();
                println!("{name}, failing {share}, after {before} calls: {failed} of {releases} taken back");
                (played, taken_back) = (played + releases, taken_back + failed);
            }
        }
        println!("{name}: {taken_back} of {played}");
        assert!(taken_back * 1000 < played);
    }
}

#[test]
fn a_bad_release_is_caught_within_a_few_failures() {
    let (mut rng, trial) = (Rng::with_seed(2), trial(None));
    for (share, before, most) in [(1.0, 1000, 6), (1.0, 0, 9), (0.2, 1000, 12), (0.2, 100, 40)] {
        for _ in 0..100 {
            let (end, calls) = play(&trial, &mut rng, (CLEAN, before), failing(share), 1);
            assert!(matches!(end, Finding::Failed(_)) && calls.failures() <= most, "{share} {before}: {calls:?}");
        }
    }
}

#[test]
fn a_release_is_not_blamed_for_an_outage_that_began_before_it() {
    let (mut rng, trial, mut baseline) = (Rng::with_seed(3), trial(None), Recent::default());
    baseline.add(draw(&mut rng, CLEAN, 5000));
    baseline.add(draw(&mut rng, failing(1.0), 40));
    assert_eq!(trial.judge(&counts(draw(&mut rng, failing(1.0), 500), baseline), trial.since), Finding::Undecided);
}

#[test]
fn a_watch_ends_with_proof_or_after_a_day_and_4xx_is_no_failure() {
    let (trial, baseline) = (trial(None), Recent::default());
    let judge = |calls, seconds| trial.judge(&counts(calls, baseline), Span::seconds(seconds).after(trial.since));
    assert_eq!(judge(Calls::answered(500, 404, true), 119), Finding::Undecided, "a call may hang for 60s");
    assert_eq!(judge(Calls::answered(500, 404, true), 120), Finding::Passed);
    assert_eq!(judge(Calls::answered(29, 200, true), 86_399), Finding::Undecided);
    assert_eq!(judge(Calls::answered(500, 500, true), 86_400), Finding::Passed);
}

#[test]
fn a_step_fails_for_slow_calls_or_for_more_errors_than_allowed_and_passes_with_no_calls() {
    let (mut rng, trial) = (Rng::with_seed(4), trial(Some(Gradual::default())));
    let mut end = |new, rate| match play(&trial, &mut rng, (CLEAN, 1000), new, rate).0 {
        Finding::Failed(evidence) => evidence.to_string(),
        other => format!("{other:?}"),
    };
    assert!(end(Behaviour { seconds: 0.4, ..CLEAN }, 1).starts_with("taken back, since 7 of 7 calls took over 0.25s"));
    assert_eq!(end(Behaviour { seconds: 0.2, ..CLEAN }, 1), "Passed");
    assert!(end(failing(0.02), 200).contains("calls failed"));
    assert_eq!(end(failing(1.0), 0), "Passed");
}

#[test]
fn a_few_failures_of_an_unproved_release_do_not_excuse_the_next() {
    let (mut trusted, mut unproved) = (Recent::default(), Recent::default());
    trusted.add(Calls::answered(100, 200, true));
    unproved.add(Calls::answered(4, 500, true));
    let counts = counts(Calls::answered(20, 500, true), [trusted, unproved].into_iter().sum());
    assert!(matches!(trial(None).judge(&counts, counts.since), Finding::Failed(_)));
}

#[test]
fn a_step_outlasts_its_hold_while_its_calls_may_hang_and_after_a_restart() {
    let trial = trial(Some(Gradual::default()));
    let at = |seconds| Span::seconds(seconds).after(trial.since);
    let (none, some) = (Counts::default(), Calls::answered(9, 200, true));
    assert_eq!(trial.earliest_end(&none), at(60));
    assert_eq!(trial.earliest_end(&Counts { beside: some, own: some, ..none }), at(60));
    assert_eq!(trial.earliest_end(&Counts { beside: some, ..none }), at(65));
    assert_eq!(trial.earliest_end(&Counts { since: at(500), ..none }), at(560));
}
