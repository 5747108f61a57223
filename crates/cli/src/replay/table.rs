//! A report for the terminal.

use super::report::{Report, Table};

pub fn render(report: &Report) -> String {
    let mut lines = vec![report.headline()];
    for table in report.tables() {
        lines.push(format!("\n{}", table.title));
        lines.extend(aligned(table));
    }
    for note in &report.notes {
        lines.push(format!("\n{note}"));
    }
    lines.join("\n")
}

fn aligned(
    Table {
        columns, mut rows, ..
    }: Table,
) -> Vec<String> {
    rows.insert(0, columns.iter().map(|column| column.to_string()).collect());
    let mut lines = vec![String::new(); rows.len()];
    for column in 0..columns.len() {
        let width = rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
        for (line, row) in lines.iter_mut().zip(&rows) {
            *line += &format!("{:width$}  ", row[column]);
        }
    }
    lines.iter().map(|line| line.trim_end().into()).collect()
}
