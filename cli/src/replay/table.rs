//! A report for the terminal.

use super::report::Report;

pub fn render(report: &Report) -> String {
    let mut lines = vec![report.headline()];
    for (title, columns, rows) in report.tables() {
        let rows: Vec<Vec<String>> =
            [columns.iter().map(|column| column.to_string()).collect()].into_iter().chain(rows).collect();
        let widths: Vec<usize> =
            (0..columns.len()).map(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0)).collect();
        let padded = |row: &Vec<String>| {
            row.iter()
                .zip(&widths)
                .map(|(cell, width)| format!("{cell:width$}  "))
                .collect::<String>()
                .trim_end()
                .to_owned()
        };
        lines.push(format!("\n{title}"));
        lines.extend(rows.iter().map(padded));
    }
    lines.extend(report.notes.iter().map(|note| format!("\n{note}")));
    lines.join("\n")
}
