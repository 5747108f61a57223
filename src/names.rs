//! Names in shared data. They are part of the stored format.

use siphasher::sip::SipHasher13;

use dripgate_core::hex::hex;
use dripgate_core::host::OperatorRecord;

/// A namespace keeps these in shared data beside its pages.
#[derive(Clone, Copy)]
pub enum Record {
    Process,
    Groups,
    Configs,
    Bindings,
    Route,
    Warnings,
    HandoverInbox,
    HandoverShelf,
    HandoverGeneration,
    Operator(OperatorRecord),
}

/// A name is `dg`, the namespace's hash, a letter and a number. At 21 bytes it is short enough for
/// Envoy to copy without allocating.
#[derive(Clone, Copy)]
pub struct Name([u8; 21]);

impl Name {
    pub fn hash(namespace: &str) -> u64 {
        SipHasher13::new().hash(namespace.as_bytes())
    }

    /// Returns the stem from which all of a namespace's names are made.
    pub fn stem(hash: u64) -> Self {
        let mut name = Self(*b"dg000000000000p000000");
        hex(&mut name.0[2..14], hash.into());
        name
    }

    pub fn record(self, record: Record) -> Self {
        match record {
            Record::Process => self.with(b'p', 0),
            Record::Groups => self.with(b'g', 0),
            Record::Configs => self.with(b'n', 0),
            Record::Bindings => self.with(b'n', 1),
            Record::Warnings => self.with(b'w', 0),
            Record::Route => self.with(b'r', 0),
            Record::Operator(record) => self.with(b'o', record as u64),
            Record::HandoverInbox => self.with(b'h', 0),
            Record::HandoverShelf => self.with(b'h', 1),
            Record::HandoverGeneration => self.with(b'h', 2),
        }
    }

    /// `letter` must be ASCII.
    pub fn with(mut self, letter: u8, number: u64) -> Self {
        self.0[14] = letter;
        hex(&mut self.0[15..], number.into());
        self
    }

    pub fn as_str(&self) -> &str {
        // SAFETY: A name is only ever given ASCII. Checking took as long as finding the counter.
        unsafe { str::from_utf8_unchecked(&self.0) }
    }
}
