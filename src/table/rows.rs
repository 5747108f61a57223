//! Records in shared data that are a version and then rows of one length, all in 8-byte words.

use crate::host::Host;

const VERSION: [u8; 8] = 1u64.to_le_bytes();

/// Changes the rows atomically. Bytes of another version count as none.
pub fn update<const WORDS: usize, T>(
    host: &dyn Host,
    name: &str,
    mut change: impl FnMut(&mut Vec<[u64; WORDS]>) -> T,
) -> T {
    host.update(name, |bytes| {
        let words = bytes.strip_prefix(&VERSION).unwrap_or_default().as_chunks().0;
        let mut rows: Vec<[u64; WORDS]> = words.as_chunks().0.iter().map(|row| row.map(u64::from_le_bytes)).collect();
        let result = change(&mut rows);
        let words = rows.as_flattened().iter().map(|word| word.to_le_bytes());
        *bytes = if rows.is_empty() { Vec::new() } else { [VERSION].into_iter().chain(words).flatten().collect() };
        result
    })
}
