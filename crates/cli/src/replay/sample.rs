//! The start of a log, held back until it has shown what kind of log this is.

use super::log::{Kind, Record};

const MAX_RECORDS: usize = 100_000;
const MAX_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Sample {
    pub records: Vec<Record>,
    bytes: usize,
}

impl Sample {
    pub fn add(&mut self, record: Record) {
        self.bytes += record.bytes();
        self.records.push(record);
    }

    pub fn is_full(&self) -> bool {
        self.records.len() >= MAX_RECORDS || self.bytes >= MAX_BYTES
    }
}

/// Decides which records are requests that the filter would have seen, and counts the others.
#[derive(Default)]
pub struct Selection {
    /// A sidecar limits only what comes in. Only its log has inbound lines.
    is_sidecar: bool,
    /// Beside whole requests, a bare line is taken for an application's own.
    has_whole_requests: bool,
    pub outbound: u64,
    pub no_requests: u64,
    counted_outbound: bool,
    /// Outbound lines were played before the log showed itself to be a sidecar's.
    pub was_misled: bool,
}

impl Selection {
    pub fn new(is_sidecar: bool) -> Self {
        Self {
            is_sidecar,
            ..Self::default()
        }
    }

    pub fn learn(&mut self, record: &Record) {
        self.is_sidecar |= record.kind == Kind::Inbound;
        self.has_whole_requests |= record.kind != Kind::Bare;
        self.was_misled |= self.is_sidecar && self.counted_outbound;
    }

    pub fn keeps(&mut self, record: &Record) -> bool {
        match record.kind {
            Kind::Outbound if self.is_sidecar => self.outbound += 1,
            Kind::Bare if self.has_whole_requests => self.no_requests += 1,
            kind => {
                self.counted_outbound |= kind == Kind::Outbound;
                return true;
            }
        }
        false
    }
}
