//! A graph in Graphviz's DOT language. Nodes go by number, since names may repeat.

use super::Shape;

/// Graphviz refuses a string with 16 KiB of unbroken text, and a character takes up to five bytes here.
const CHARS_PER_LINE: usize = 2048;

pub(super) fn draw(shape: &Shape) -> String {
    let mut dot = String::from("digraph {\n");
    dot.extend(shape.nodes().map(|node| format!("    n{node}{};\n", label(shape.name(node)))));
    for node in shape.nodes() {
        for &dependent in shape.dependents.of(node) {
            let resources: Vec<&str> = shape.resources_for((node, dependent)).collect();
            let label = if resources.is_empty() { String::new() } else { label(&resources.join("\n")) };
            dot += &format!("    n{node} -> n{dependent}{label};\n");
        }
    }
    dot + "}\n"
}

/// The attribute that has Graphviz draw exactly this text.
fn label(text: &str) -> String {
    let mut label = String::from(" [label=\"");
    for (position, character) in text.chars().enumerate() {
        if position > 0 && position % CHARS_PER_LINE == 0 {
            label += "\\\n";
        }
        match character {
            '"' | '\\' | '\n' => label.extend(character.escape_default()),
            // Graphviz expands HTML entities, in plain labels too.
            '&' => label += "&amp;",
            _ if character.is_control() => label += &format!("\\{}", character.escape_default()),
            _ => label.push(character),
        }
    }
    label + "\"]"
}
