//! Tables that fit the terminal. Control characters in cells are escaped.

use comfy_table::{Attribute, CellAlignment, Color, ContentArrangement, presets};

use super::format_single_line;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Good,
    Bad,
    Warn,
    Active,
    Quiet,
}

#[derive(Default)]
pub struct Cell {
    text: String,
    tone: Option<Tone>,
    is_right_aligned: bool,
}

impl Cell {
    pub fn toned(text: impl ToString, tone: Tone) -> Self {
        Self { tone: Some(tone), ..Self::from(text.to_string()) }
    }

    fn apply_style(&self) -> comfy_table::Cell {
        let alignment =
            if self.is_right_aligned { CellAlignment::Right } else { CellAlignment::Left };
        let cell = comfy_table::Cell::new(&self.text).set_alignment(alignment);
        match self.tone {
            None => cell,
            Some(Tone::Good) => cell.fg(Color::DarkGreen),
            Some(Tone::Bad) => cell.fg(Color::Red),
            Some(Tone::Warn) => cell.fg(Color::DarkYellow),
            Some(Tone::Active) => cell.fg(Color::DarkCyan),
            Some(Tone::Quiet) => cell.add_attribute(Attribute::Dim),
        }
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self { text: format_single_line(text), ..Self::default() }
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl<T: Into<Self>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or_default(Into::into)
    }
}

/// A table with a row for each item. It omits empty columns, and the header if no column has a heading.
pub struct Table<'a, T> {
    items: Vec<&'a T>,
    columns: Vec<(&'static str, Vec<Cell>)>,
}

impl<'a, T> Table<'a, T> {
    pub fn new(items: impl IntoIterator<Item = &'a T>) -> Self {
        Self { items: items.into_iter().collect(), columns: Vec::new() }
    }

    pub fn column<C: Into<Cell>>(
        mut self,
        heading: &'static str,
        get: impl Fn(&'a T) -> C,
    ) -> Self {
        let cells: Vec<Cell> = self.items.iter().map(|&item| get(item).into()).collect();
        if cells.iter().any(|cell| !cell.text.is_empty()) {
            self.columns.push((heading, cells));
        }
        self
    }

    /// Adds a right-aligned column.
    pub fn number<C: Into<Cell>>(self, heading: &'static str, get: impl Fn(&'a T) -> C) -> Self {
        self.column(heading, |item| Cell { is_right_aligned: true, ..get(item).into() })
    }

    /// Returns the table as text, or `empty_message` if it has no items.
    pub fn render_or(self, empty_message: &str) -> String {
        if self.items.is_empty() { empty_message.to_owned() } else { self.render() }
    }

    pub fn render(self) -> String {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
        table.style_text_only();
        if self.columns.iter().any(|(heading, _)| !heading.is_empty()) {
            table.set_header(self.columns.iter().map(|(heading, cells)| {
                let heading =
                    Cell { is_right_aligned: cells[0].is_right_aligned, ..(*heading).into() };
                heading.apply_style().add_attribute(Attribute::Bold)
            }));
        }
        for index in 0..self.items.len() {
            table.add_row(self.columns.iter().map(|(_, cells)| cells[index].apply_style()));
        }
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        table.trim_fmt()
    }
}
