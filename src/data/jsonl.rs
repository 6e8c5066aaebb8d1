//! Documents as JSON Lines.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::document::sorted;
use super::lines::{Lines, excerpt};
use super::{Document, Id};
use crate::Result;

/// Writes one JSON object per line, leaving out the fields that a document does not have.
pub fn write_jsonl(documents: &[impl Serialize], out: &mut dyn Write) -> io::Result<()> {
    let mut line = Vec::new();
    documents.iter().try_for_each(|document| {
        line.clear();
        serde_json::to_writer(&mut line, document)?;
        line.push(b'\n');
        out.write_all(&line)
    })
}

/// A line's fields, each still unparsed so that an error can name it. `null` counts as absent.
#[derive(Deserialize)]
struct Fields<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    clauses: Option<&'a RawValue>,
    emotion: Option<&'a RawValue>,
    causes: Option<&'a RawValue>,
    emotion_category: Option<&'a RawValue>,
    conditional: Option<&'a RawValue>,
    conditions: Option<&'a RawValue>,
    label: Option<&'a RawValue>,
    group: Option<&'a RawValue>,
}

/// The document on the current line.
pub(super) fn read(lines: &Lines) -> Result<Document> {
    let origin = lines.origin();
    let mut document = parse(lines.text(), origin.line).map_err(|cause| origin.error(cause))?;
    document.origin = Some(origin.clone());
    document.validate()?;
    Ok(document)
}

/// The JSON object that a line holds.
pub(super) fn object<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, String> {
    if text.starts_with('[') {
        return Err("this is a JSON array; write one JSON object per line instead (`jq -c '.[]'` does that)".into());
    }
    if !text.starts_with('{') {
        return Err(format!("expected a JSON object, but found `{}`", excerpt(text)));
    }
    serde_json::from_str(text).map_err(|error| {
        let cause = error.to_string().replace(" at line 1 column ", " at column ");
        format!("invalid JSON: {cause}; each line must hold one whole object")
    })
}

fn parse(text: &str, line: usize) -> Result<Document, String> {
    let fields: Fields = object(text)?;
    const INDEXES: &str = "a list of clause indexes counting from 0";
    const NAME: &str = "a string or a number";
    const FLAG: &str = "true, false, 1 or 0";
    let id = optional("id", fields.id, NAME, Id::from_json)?.unwrap_or_else(|| line.into());
    let clauses = required("clauses", fields.clauses, "a list of strings", typed)?;
    let emotion = required("emotion", fields.emotion, "one clause index counting from 0", |json| index(typed(json)?))?;
    let causes = required("causes", fields.causes, INDEXES, indexes)?;
    let named = |name: &String| !name.trim().is_empty();
    Ok(Document {
        emotion_category: optional("emotion_category", fields.emotion_category, NAME, name)?.filter(named),
        conditional: optional("conditional", fields.conditional, FLAG, flag)?,
        conditions: optional("conditions", fields.conditions, INDEXES, indexes)?.map(sorted),
        label: optional("label", fields.label, FLAG, flag)?,
        group: optional("group", fields.group, NAME, name)?.filter(named),
        ..Document::unchecked(id, clauses, emotion, causes)
    })
}

type Convert<T> = fn(&RawValue) -> Option<T>;

fn optional<T>(field: &str, json: Option<&RawValue>, kind: &str, convert: Convert<T>) -> Result<Option<T>, String> {
    json.map(|json| convert(json).ok_or_else(|| format!("`{field}` must be {kind}, not {}", excerpt(json.get()))))
        .transpose()
}

fn required<T>(field: &str, json: Option<&RawValue>, kind: &str, convert: Convert<T>) -> Result<T, String> {
    optional(field, json, kind, convert)?.ok_or_else(|| format!("`{field}` is missing; it must be {kind}"))
}

fn typed<T: serde::de::DeserializeOwned>(json: &RawValue) -> Option<T> {
    serde_json::from_str(json.get()).ok()
}

/// Data frames write whole numbers as `1.0` once a column has a gap.
fn index(number: f64) -> Option<usize> {
    (number >= 0.0 && number.fract() == 0.0).then_some(number as usize)
}

fn indexes(json: &RawValue) -> Option<Vec<usize>> {
    typed::<Vec<f64>>(json)?.into_iter().map(index).collect()
}

fn flag(json: &RawValue) -> Option<bool> {
    parse_flag(json.get())
}

pub(super) fn parse_flag(text: &str) -> Option<bool> {
    match text {
        "1" | "1.0" | "true" => Some(true),
        "0" | "0.0" | "false" => Some(false),
        _ => None,
    }
}

/// `7`, `7.0` and `"7"` are the same name.
fn name(json: &RawValue) -> Option<String> {
    let text = json.get();
    if text.starts_with('"') {
        return typed(json);
    }
    typed::<f64>(json).map(|_| text.strip_suffix(".0").unwrap_or(text).to_owned())
}
