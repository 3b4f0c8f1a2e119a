//! A document as one JSON object.

use crate::document::{Document, JsonField};
use serde::Serializer;
use std::io::{self, Write};

/// Writes the document's own keys, then `findings`, the keys of each section, and any `series`.
pub fn write_json(document: &Document<'_>, mut out: impl Write) -> io::Result<()> {
    let findings = document.findings();
    let series = Vec::from_iter(document.sections.iter().flat_map(|section| &section.series));
    let mut fields: Vec<JsonField<'_>> = document.json.clone();
    fields.push(("findings", &findings));
    fields.extend(document.sections.iter().flat_map(|section| &section.json));
    if !series.is_empty() {
        fields.push(("series", &series));
    }
    serde_json::Serializer::pretty(&mut out).collect_map(fields)?;
    writeln!(out)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::document::{Section, Series};
    use serde_json::{Value, json};

    #[test]
    fn the_keys_of_sections_and_their_series_are_in_one_object() {
        let points = vec![[1.0, 20.0]];
        let series = vec![Series { name: "step".into(), x_unit: "step", y_unit: "ns", points }];
        let section = Section { json: vec![("steps", &1)], series, ..Section::default() };
        let mut out = Vec::new();
        write_json(&Document { sections: vec![section], ..Document::default() }, &mut out).unwrap();
        let series =
            json!({"name": "step", "x_unit": "step", "y_unit": "ns", "points": [[1.0, 20.0]]});
        assert_eq!(
            serde_json::from_slice::<Value>(&out).unwrap(),
            json!({"findings": [], "steps": 1, "series": [series]})
        );
    }
}
