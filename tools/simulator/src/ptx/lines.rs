//! Finds the source line of each PTX line. A cubin's PTX has lost its `.loc` directives, but two DWARF line tables map
//! machine addresses to the source and to the PTX, with one sequence for each kernel in the same order.

use std::collections::HashMap;

use gimli::{AttributeValue, DebugLine, DebugLineOffset, LittleEndian};

use super::cubin::Cubin;

struct Row {
    address: u64,
    file: String,
    line: usize,
}

/// `file:line` by PTX line, for the PTX lines that have become machine code.
pub fn source_lines(cubin: &Cubin) -> HashMap<usize, String> {
    let table = |name| cubin.section(name).and_then(|section| sequences(section).ok()).unwrap_or_default();
    let (source, ptx) = (table(".debug_line"), table(".nv_debug_line_sass"));
    let mut places = HashMap::new();
    for (source, ptx) in source.iter().zip(&ptx) {
        for row in ptx {
            if let Some(found) = source[..source.partition_point(|other| other.address <= row.address)].last() {
                places.insert(row.line, format!("{}:{}", found.file, found.line));
            }
        }
    }
    places
}

fn sequences(section: &[u8]) -> gimli::Result<Vec<Vec<Row>>> {
    let (mut sequences, mut sequence) = (Vec::new(), Vec::new());
    let mut rows = DebugLine::new(section, LittleEndian).program(DebugLineOffset(0), 8, None, None)?.rows();
    while let Some((header, row)) = rows.next_row()? {
        if row.end_sequence() {
            sequences.push(std::mem::take(&mut sequence));
        } else if let Some(line) = row.line() {
            let file = match row.file(header).map(|file| file.path_name()) {
                Some(AttributeValue::String(name)) => name.to_string_lossy().into_owned(),
                _ => String::new(),
            };
            sequence.push(Row { address: row.address(), file, line: line.get() as usize });
        }
    }
    Ok(sequences)
}
