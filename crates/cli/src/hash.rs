//! `dripgate hash` makes a value for a match that does not give the value away.

use std::io::Write;

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

/// The values come on standard input, since an argument would show in the list of processes and in a shell's history.
pub fn run(out: &mut dyn Write) -> Result<()> {
    let text = std::io::read_to_string(std::io::stdin())?;
    let lines = text
        .trim_start_matches('\u{feff}')
        .split(['\n', '\r'])
        .map(str::trim);
    let values: Vec<&str> = lines.filter(|line| !line.is_empty()).collect();
    ensure!(
        !values.is_empty(),
        "give the values on standard input, one to a line"
    );
    for value in values {
        let digits: String = Sha256::digest(value)
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        writeln!(out, "sha256:{digits}")?;
    }
    Ok(())
}
