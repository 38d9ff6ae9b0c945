use jiff::Timestamp;
use proptest::prelude::*;
use secrecy::ExposeSecret;

use super::*;

fn encrypted(plain: &str, key: &PrivateKey) -> String {
    encrypt(&read_plain("plain", plain.as_bytes()).unwrap(), &[key.public()], Timestamp::UNIX_EPOCH).unwrap()
}

fn open(text: &str, key: &PrivateKey) -> Result<Vec<String>, String> {
    let opened = Sealed::parse("s.yaml", text.as_bytes()).and_then(|sealed| sealed.open(key));
    let line = |(key, value): (DataKey, SecretString)| format!("{key}={}", value.expose_secret());
    opened.map(|values| values.into_iter().map(line).collect()).map_err(|problem| problem.to_string())
}

#[test]
fn values_keep_their_spelling_however_the_file_is_saved() {
    let key = PrivateKey::generate();
    let text = encrypted("pin: 0123\nnone: ''\nratio: 1.10\n", &key);
    for saved in [text.clone(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        assert_eq!(open(&saved, &key).unwrap(), ["none=", "pin=0123", "ratio=1.10"]);
    }
}

#[test]
fn another_key_is_told_which_key_is_needed() {
    let (theirs, ours) = (PrivateKey::generate(), PrivateKey::generate());
    let text = encrypted("a: one", &theirs);
    assert_eq!(
        open(&text, &ours).unwrap_err(),
        format!("s.yaml: this secret is not encrypted to the key {}", ours.public())
    );
    let relabelled = text.replace(&theirs.public().to_string(), &ours.public().to_string());
    assert_eq!(open(&relabelled, &ours).unwrap_err(), "s.yaml: the file's key was changed after it was encrypted");
}

#[test]
fn a_value_that_is_renamed_removed_or_reordered_is_refused() {
    let key = PrivateKey::generate();
    let text = encrypted("a: one\nb: two\n", &key);
    let [a, b, rest] = text.splitn(3, '\n').collect::<Vec<_>>()[..] else { panic!("{text}") };
    assert_eq!(
        open(&format!("{a}\nc{}\n{rest}", &b[1..]), &key).unwrap_err(),
        "s.yaml:2 `c` was changed after it was encrypted"
    );
    for altered in [
        format!("{a}\n{rest}"),
        format!("{b}\n{a}\n{rest}"),
        format!("a: ''\n{b}\n{rest}"),
        text.replace("1970-", "1971-"),
    ] {
        assert_eq!(open(&altered, &key).unwrap_err(), "s.yaml: the file was changed after it was encrypted");
    }
}

#[test]
fn plain_text_is_refused_and_never_repeated() {
    let added = format!("extra: hunter2\n{}", encrypted("a: one", &PrivateKey::generate()));
    for text in
        ["password: hunter2", "hunter2", "a: *hunter2", "hunter2: 1\nhunter2: 2", "a: [hunter2]\nsops: {}", &added]
    {
        let problem = Sealed::parse("s.yaml", text.as_bytes()).unwrap_err();
        assert!(problem.position.is_some() && !format!("{problem:?}").contains("hunter2"), "{problem:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..crate::testing::seeded() })]

    #[test]
    fn any_value_comes_back_and_no_edit_changes_it_unnoticed(value in "(?s).{1,40}", at: prop::sample::Index, edit in "[!-~]") {
        let key = PrivateKey::generate();
        let values = Values::from([("k".parse().unwrap(), value.as_str().into())]);
        let mut text = encrypt(&values, &[key.public()], Timestamp::UNIX_EPOCH).unwrap();
        let expected = vec![format!("k={value}")];
        prop_assert_eq!(&open(&text, &key).unwrap(), &expected);
        let at = at.index(text.len());
        text.replace_range(at..=at, &edit);
        prop_assert!(open(&text, &key).ok().is_none_or(|opened| opened == expected));
    }
}
