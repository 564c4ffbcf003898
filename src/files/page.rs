//! What the web pages of this workspace's crates share. It is no part of the stable interface.

use std::fmt::{self, Formatter, Write};

/// Text that stays text, in an element or in an attribute.
#[derive(Debug)]
pub struct Text<'a>(pub &'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(character)),
            _ => f.write_char(character),
        })
    }
}

/// All of a page up to its heading.
pub fn write_head(f: &mut Formatter<'_>, title: &str) -> fmt::Result {
    let title = Text(title);
    writeln!(f, r#"<!doctype html><html lang="en"><meta charset="utf-8">"#)?;
    writeln!(f, r#"<meta name="viewport" content="width=device-width, initial-scale=1">"#)?;
    writeln!(f, "<title>{title}</title><style>{}</style><h1>{title}</h1>", include_str!("page.css"))
}

/// The names of the colours, in their order.
pub fn write_key<'a>(f: &mut Formatter<'_>, names: impl IntoIterator<Item = &'a str>) -> fmt::Result {
    f.write_str("<p>")?;
    for (colour, name) in names.into_iter().enumerate() {
        write!(f, r#"<span class="key"><i class="c{colour}"></i>{}</span> "#, Text(name))?;
    }
    writeln!(f, "</p>")
}

/// Saves a page, whole or not at all.
pub fn save(path: &std::path::Path, page: &str) -> crate::Result<()> {
    super::write_whole(path, |file| std::io::Write::write_all(file, page.as_bytes()))
}
