//! Costs in an LLM's tokens.

use serde::{Deserialize, Serialize};

use crate::algorithm::MAX_UNITS;
use crate::request::Reader;

/// A call that states no cap on its output reserves this many tokens for it.
pub const DEFAULT_OUTPUT_CAP: u64 = 1_000;
const BYTES_PER_TOKEN: u64 = 4;
/// The providers charge nothing to count a prompt's tokens, at paths with these endings.
const FREE_PATHS: [&[u8]; 3] = [b"/count_tokens", b"/input_tokens", b":counttokens"];

pub fn tokens_in_bytes(bytes: u64) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    /// These were not cached.
    pub input: u64,
    pub cached_input: u64,
    pub output: u64,
}

impl Tokens {
    /// Returns what a call may use, to judge by its request.
    pub fn expected(reader: &Reader) -> Self {
        // A request with no body has no prompt, unless it opens a WebSocket.
        let Some(body) = reader
            .body()
            .filter(|body| body.size > 0 || reader.request.is_upgrade())
        else {
            return Self::default();
        };
        let is_free = |path: &[u8]| FREE_PATHS.iter().any(|ending| path.ends_with(ending));
        if reader
            .request
            .path_readings()
            .iter()
            .all(|path| is_free(path))
        {
            return Self::default();
        }
        let cap = body.output_cap.unwrap_or(DEFAULT_OUTPUT_CAP);
        Self {
            // An upload's size says nothing of tokens.
            input: if body.is_json {
                tokens_in_bytes(body.size)
            } else {
                0
            },
            cached_input: 0,
            output: cap
                .saturating_mul(body.answers.unwrap_or(1).max(1))
                .min(MAX_UNITS),
        }
    }
}

/// These say how many units each kind of token costs, in parts of [`Self::ONE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Weights {
    pub input: u64,
    pub cached_input: u64,
    pub output: u64,
}

impl Weights {
    pub const ONE: u64 = 1_000_000_000;
    pub const TOKENS: Self = Self {
        input: Self::ONE,
        cached_input: Self::ONE,
        output: Self::ONE,
    };
    pub const INPUT_TOKENS: Self = Self {
        output: 0,
        ..Self::TOKENS
    };
    pub const OUTPUT_TOKENS: Self = Self {
        input: 0,
        cached_input: 0,
        ..Self::TOKENS
    };

    /// Rounds up.
    pub fn cost_of(self, tokens: Tokens) -> u64 {
        let pairs = [
            (self.input, tokens.input),
            (self.cached_input, tokens.cached_input),
            (self.output, tokens.output),
        ];
        let parts: u128 = pairs
            .iter()
            .map(|(weight, count)| u128::from(*weight) * u128::from(*count))
            .sum();
        parts.div_ceil(Self::ONE.into()).min(MAX_UNITS.into()) as u64
    }

    /// Takes the higher weight for each kind of token.
    pub fn dearest(self, other: Self) -> Self {
        Self {
            input: self.input.max(other.input),
            cached_input: self.cached_input.max(other.cached_input),
            output: self.output.max(other.output),
        }
    }
}
