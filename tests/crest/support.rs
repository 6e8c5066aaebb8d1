use std::fmt::Debug;

use tempfile::TempDir;
use wherefore::Result;
use wherefore::data::crest::{Direction, Relation, load};

pub fn folder(files: &[(&str, impl AsRef<[u8]>)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    folder
}

pub fn read(name: &str, content: impl AsRef<[u8]>) -> Result<Vec<Relation>> {
    load(&folder(&[(name, content)]).path().join(name))
}

pub fn row(json: serde_json::Value) -> Result<Relation> {
    Ok(read("rows.jsonl", json.to_string())?.remove(0))
}

pub fn causal(context: &str, cause: &str, effect: &str) -> Relation {
    Relation {
        label: Some(true),
        direction: Some(Direction::Forward),
        ..Relation::new(context, cause, effect).unwrap()
    }
}

/// The same relation with span1 and span2 exchanged.
pub fn swapped(relation: &Relation) -> Relation {
    let mut swapped = relation.clone();
    swapped.swap_spans();
    swapped
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, expected: &str) {
    let message = result.expect_err(expected).to_string();
    assert!(message.contains(expected), "`{message}` lacks `{expected}`");
}

#[track_caller]
pub fn assert_noted(notes: &[String], expected: &str) {
    assert!(notes.iter().any(|note| note.contains(expected)), "{notes:?} lacks `{expected}`");
}
