//! The fields that take one of a few words.

use dripgate_core::algorithm::Algorithm;
use dripgate_core::policy::{OnStoreFailure, QuotaStyle};
use dripgate_core::request::MissingKey;

/// A choice is written as one of its words, in any letter case.
pub trait Choice: Copy + 'static {
    const WORDS: &'static [(&'static str, Self)];

    fn words() -> Vec<&'static str> {
        Self::WORDS.iter().map(|(word, _)| *word).collect()
    }
}

impl Choice for Algorithm {
    const WORDS: &'static [(&'static str, Self)] = Self::NAMES;
}

impl Choice for MissingKey {
    const WORDS: &'static [(&'static str, Self)] = &[
        ("ip", Self::Ip),
        ("shared", Self::Shared),
        ("skip", Self::Skip),
        ("reject", Self::Reject),
    ];
}

impl Choice for OnStoreFailure {
    const WORDS: &'static [(&'static str, Self)] = &[
        ("share", Self::Share),
        ("local", Self::Local),
        ("allow", Self::Allow),
        ("deny", Self::Deny),
    ];
}

impl Choice for Option<QuotaStyle> {
    const WORDS: &'static [(&'static str, Self)] = &[
        ("x-ratelimit", Some(QuotaStyle::XRatelimit)),
        ("github", Some(QuotaStyle::Github)),
        ("ietf", Some(QuotaStyle::Ietf)),
        ("openai", Some(QuotaStyle::OpenAi)),
        ("anthropic", Some(QuotaStyle::Anthropic)),
        ("none", None),
    ];
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Enforce,
    Shadow,
}

impl Choice for Mode {
    const WORDS: &'static [(&'static str, Self)] =
        &[("enforce", Self::Enforce), ("shadow", Self::Shadow)];
}

#[derive(Clone, Copy, PartialEq)]
pub enum ScopeChoice {
    Local,
    Fleet,
}

impl Choice for ScopeChoice {
    const WORDS: &'static [(&'static str, Self)] =
        &[("local", Self::Local), ("fleet", Self::Fleet)];
}
