//! Turns a whole log into records, on a thread of its own.

use std::path::Path;
use std::sync::mpsc::SyncSender;

use anyhow::Result;

use super::lines;
use super::log::fields::Fields;
use super::log::{Parser, Record, Skip, Unwrapper};
use super::report::LeftOut;

const BATCH_BYTES: usize = 256 * 1024;

pub struct Reading {
    pub left_out: LeftOut,
    pub has_whole_seconds: bool,
}

pub fn read(path: &Path, fields: &Fields, batches: SyncSender<Vec<Record>>) -> Result<Reading> {
    let mut unwrapper = Unwrapper::default();
    let mut parser = Parser::new(fields);
    let mut left_out = LeftOut::default();
    let mut batch = Vec::new();
    let mut batch_bytes = 0;
    // Sending fails only if the player has panicked, and that panic is then reported.
    let send = |batch| drop(batches.send(batch));
    let line_count = lines::for_each(path, |number, line| {
        let line = match line {
            Ok(line) => line,
            Err(problem) => return left_out.unreadable.add(number, problem),
        };
        unwrapper.unwrap(line, |line| {
            match line.and_then(|line| parser.parse(line)) {
                Ok(record) => {
                    batch_bytes += record.bytes();
                    batch.push(record);
                }
                Err(Skip::NoRequest) => left_out.no_requests += 1,
                Err(Skip::Unreadable(problem)) => left_out.unreadable.add(number, problem),
            }
        });
        if batch_bytes >= BATCH_BYTES {
            send(std::mem::take(&mut batch));
            batch_bytes = 0;
        }
    })?;
    send(batch);
    if unwrapper.is_within_line() {
        left_out
            .unreadable
            .add(line_count, "the log ends before the last part of a line");
    }
    Ok(Reading {
        left_out,
        has_whole_seconds: parser.has_whole_seconds(),
    })
}
