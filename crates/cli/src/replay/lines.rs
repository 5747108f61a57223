//! The lines of a log, plain or gzipped, with a progress bar on a terminal.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result};
use flate2::bufread::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressStyle};

const MAX_LINE_BYTES: u64 = 1 << 20;
const BUFFER_BYTES: usize = 256 * 1024;

/// Hands over each line that is not blank, with its number. Returns how many lines there were.
pub fn for_each(
    path: &Path,
    mut take: impl FnMut(u64, Result<&[u8], &'static str>),
) -> Result<u64> {
    let progress = match path.metadata().ok().filter(|metadata| metadata.is_file()) {
        Some(metadata) => ProgressBar::new(metadata.len()).with_style(
            ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?,
        ),
        None => {
            ProgressBar::no_length().with_style(ProgressStyle::with_template("{spinner} {bytes}")?)
        }
    };
    let mut raw =
        BufReader::with_capacity(BUFFER_BYTES, progress.wrap_read(crate::yaml::open(path)?));
    // No text starts with gzip's first byte.
    let mut text: Box<dyn BufRead> = match raw.fill_buf()? {
        [0x1f, ..] => Box::new(BufReader::with_capacity(
            BUFFER_BYTES,
            MultiGzDecoder::new(raw),
        )),
        _ => Box::new(raw),
    };
    let mut line = Vec::new();
    let mut count = 0;
    loop {
        line.clear();
        let length = text
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .with_context(|| format!("line {}", count + 1))?;
        if length == 0 {
            break;
        }
        count += 1;
        if length as u64 == MAX_LINE_BYTES && !line.ends_with(b"\n") {
            text.skip_until(b'\n')?;
            take(count, Err("longer than 1 MiB"));
            continue;
        }
        let line = trim(&line);
        if memchr::memchr(b'\r', line.trim_ascii_end()).is_some() {
            take(
                count,
                Err("lines that end in CR alone; save the log with LF"),
            );
        } else if !line.is_empty() {
            take(count, Ok(line));
        }
    }
    progress.finish_and_clear();
    Ok(count)
}

/// A space at the end stays, since this may be only a part of a line.
fn trim(line: &[u8]) -> &[u8] {
    let line = line
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(line)
        .trim_ascii_start();
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}
