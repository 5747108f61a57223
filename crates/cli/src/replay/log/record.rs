//! What a replay keeps of one line.

use dripgate_core::time::{Duration, UnixTime};

use super::fields::{Column, FIRST_KEPT};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Istio says that the request was for this proxy's own workload.
    Inbound,
    /// Istio says that it went elsewhere. At a gateway every request does.
    Outbound,
    Plain,
    /// It has only a part of what a request has, as a line that an application wrote may too.
    Bare,
}

impl Kind {
    pub(super) fn of_cluster(cluster: &[u8]) -> Self {
        let is_any = |starts: &[&str]| {
            starts
                .iter()
                .any(|start| cluster.starts_with(start.as_bytes()))
        };
        if is_any(&["inbound|", "InboundPassthroughCluster"]) {
            Self::Inbound
        } else if is_any(&["outbound|", "PassthroughCluster", "BlackHoleCluster"]) {
            Self::Outbound
        } else {
            Self::Plain
        }
    }
}

/// This says why a line gives no record.
#[derive(Debug, PartialEq)]
pub enum Skip {
    /// It is of a TCP connection, or an application wrote it.
    NoRequest,
    Unreadable(&'static str),
}

pub struct Record {
    pub time: UnixTime,
    pub duration: Option<Duration>,
    pub status: Option<u16>,
    pub kind: Kind,
    /// This has an end offset for each column, and then their bytes.
    packed: Box<[u8]>,
}

impl Record {
    pub(super) fn new<'a>(
        time: UnixTime,
        kind: Kind,
        status: Option<u16>,
        duration: Option<Duration>,
        values: impl Iterator<Item = &'a [u8]>,
    ) -> Self {
        let values: smallvec::SmallVec<[&[u8]; 14]> = values.collect();
        let mut end = 4 * (values.len() + 1);
        let mut packed =
            Vec::with_capacity(end + values.iter().map(|value| value.len()).sum::<usize>());
        packed.extend((end as u32).to_le_bytes());
        for value in &values {
            end += value.len();
            packed.extend((end as u32).to_le_bytes());
        }
        for value in values.into_iter().filter(|value| !value.is_empty()) {
            packed.extend_from_slice(value);
        }
        Self {
            time,
            duration,
            status,
            kind,
            packed: packed.into(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.packed.len() + size_of::<Self>()
    }

    pub fn get(&self, column: Column) -> Option<&[u8]> {
        let offset = |column: Column| {
            u32::from_le_bytes(self.packed.as_chunks().0[column - FIRST_KEPT]) as usize
        };
        Some(&self.packed[offset(column)..offset(column + 1)]).filter(|value| !value.is_empty())
    }
}
