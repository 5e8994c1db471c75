//! A graph in Graphviz's DOT language. Nodes go by number, since names may repeat.

use std::fmt::{self, Display, Formatter, Write};

use super::shape::Shape;

/// Graphviz refuses a string with 16 KiB of unbroken text, and a character takes up to five bytes here.
const CHARS_PER_LINE: usize = 2048;

pub(super) struct Dot<'a>(pub(super) &'a Shape);

impl Display for Dot<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Dot(shape) = self;
        writeln!(f, "digraph {{")?;
        for node in shape.nodes() {
            writeln!(f, "    n{node} [label=\"{}\"];", Label(shape.name(node)))?;
        }
        for node in shape.nodes() {
            for &dependent in shape.dependents(node) {
                write!(f, "    n{node} -> n{dependent}")?;
                let resources: Vec<&str> = shape.resources_between(node, dependent).map(|name| &**name).collect();
                if !resources.is_empty() {
                    write!(f, " [label=\"{}\"]", Label(&resources.join("\n")))?;
                }
                writeln!(f, ";")?;
            }
        }
        writeln!(f, "}}")
    }
}

/// The inside of a quoted string that Graphviz draws as this text.
struct Label<'a>(&'a str);

impl Display for Label<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (position, character) in self.0.chars().enumerate() {
            if position > 0 && position % CHARS_PER_LINE == 0 {
                f.write_str("\\\n")?;
            }
            match character {
                '"' | '\\' => write!(f, "\\{character}")?,
                '\n' => f.write_str("\\n")?,
                // Graphviz expands HTML entities, in plain labels too.
                '&' => f.write_str("&amp;")?,
                _ if character.is_control() => write!(f, "\\{}", character.escape_default())?,
                _ => f.write_char(character)?,
            }
        }
        Ok(())
    }
}
