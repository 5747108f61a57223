//! The fields that Dripgate reads in each LLM API, and those that a policy names.
//!
//! All providers' fields are looked for at once, since no two use one name in different senses.

use super::fields::Fields;
use crate::policy::{FinalCost, Policy};
use crate::request::{Attribute, AttributeId};

#[derive(Clone, Copy)]
pub enum InRequest {
    Attribute(AttributeId),
    /// It is heeded by the APIs whose paths have one of these endings.
    OutputCap(&'static [&'static str]),
    /// This many answers are asked for, each with the whole cap.
    Answers,
    Stream,
    StreamOptions,
    IncludeUsage,
    /// This is the index of one of the [`OTHER_STREAM_OPTIONS`].
    OtherStreamOption(usize),
}

pub const OTHER_STREAM_OPTIONS: [&str; 2] = ["include_obfuscation", "continuous_usage_stats"];

const GEMINI: &[&str] = &[":generatecontent", ":streamgeneratecontent"];

const REQUEST_FIELDS: &[(&str, InRequest)] = &[
    // OpenAI and Anthropic, and llama.cpp's own name.
    (
        "max_tokens",
        InRequest::OutputCap(&["/completions", "/messages"]),
    ),
    (
        "max_completion_tokens",
        InRequest::OutputCap(&["/chat/completions"]),
    ),
    ("max_output_tokens", InRequest::OutputCap(&["/responses"])),
    ("n_predict", InRequest::OutputCap(&["/completion"])),
    ("n", InRequest::Answers),
    ("stream", InRequest::Stream),
    ("stream_options", InRequest::StreamOptions),
    ("stream_options.include_usage", InRequest::IncludeUsage),
    // Gemini takes both spellings.
    (
        "generationConfig.maxOutputTokens",
        InRequest::OutputCap(GEMINI),
    ),
    ("generationConfig.candidateCount", InRequest::Answers),
    (
        "generation_config.max_output_tokens",
        InRequest::OutputCap(GEMINI),
    ),
    ("generation_config.candidate_count", InRequest::Answers),
    // Ollama, and then Bedrock.
    (
        "options.num_predict",
        InRequest::OutputCap(&["/api/chat", "/api/generate"]),
    ),
    (
        "inferenceConfig.maxTokens",
        InRequest::OutputCap(&["/converse", "/converse-stream"]),
    ),
];

/// Each is one number in a report of usage. All are running totals.
#[derive(Clone, Copy)]
pub enum Count {
    Input,
    /// These are among the input tokens.
    CachedPartOfInput,
    /// These come on top of the input tokens.
    MoreInput,
    /// These come on top of the input tokens, and were cached.
    MoreCachedInput,
    Output,
    /// These come on top of the output tokens.
    MoreOutput,
}

#[derive(Clone, Copy)]
pub enum InResponse {
    Usage(Count),
    /// Anthropic opens a stream with this, which says nothing yet of the output.
    OpeningUsage(Count),
    Model,
    /// The length of this text goes into an estimate of the output.
    OutputText,
    /// OpenAI's extra chunk with the usage is the one that has none of these.
    Choice,
    EventType,
    /// Gemini has no last event, but this comes with its last usage.
    FinishReason,
    /// This is the final cost under the limit with this index.
    FinalCost(usize),
}

/// These stand within `usage`, for OpenAI's two APIs, Anthropic and Bedrock.
const USAGE_FIELDS: &[(&str, Count)] = &[
    ("prompt_tokens", Count::Input),
    (
        "prompt_tokens_details.cached_tokens",
        Count::CachedPartOfInput,
    ),
    ("completion_tokens", Count::Output),
    ("input_tokens", Count::Input),
    (
        "input_tokens_details.cached_tokens",
        Count::CachedPartOfInput,
    ),
    ("cache_creation_input_tokens", Count::MoreInput),
    ("cache_read_input_tokens", Count::MoreCachedInput),
    ("output_tokens", Count::Output),
    ("inputTokens", Count::Input),
    ("cacheWriteInputTokens", Count::MoreInput),
    ("cacheReadInputTokens", Count::MoreCachedInput),
    ("outputTokens", Count::Output),
];

const RESPONSE_FIELDS: &[(&str, InResponse)] = &[
    // OpenAI's chat and completions.
    ("model", InResponse::Model),
    ("choices", InResponse::Choice),
    ("choices.text", InResponse::OutputText),
    ("choices.message.content", InResponse::OutputText),
    ("choices.message.reasoning_content", InResponse::OutputText),
    (
        "choices.message.tool_calls.function.arguments",
        InResponse::OutputText,
    ),
    (
        "choices.delta.function_call.arguments",
        InResponse::OutputText,
    ),
    ("choices.delta.refusal", InResponse::OutputText),
    ("choices.delta.audio.transcript", InResponse::OutputText),
    ("choices.delta.content", InResponse::OutputText),
    ("choices.delta.reasoning_content", InResponse::OutputText),
    ("choices.delta.reasoning", InResponse::OutputText),
    (
        "choices.delta.tool_calls.function.arguments",
        InResponse::OutputText,
    ),
    // OpenAI's Responses.
    ("type", InResponse::EventType),
    ("response.model", InResponse::Model),
    ("delta", InResponse::OutputText),
    ("output.content.text", InResponse::OutputText),
    // Anthropic.
    ("message.model", InResponse::Model),
    ("content.text", InResponse::OutputText),
    ("delta.text", InResponse::OutputText),
    ("delta.thinking", InResponse::OutputText),
    ("delta.partial_json", InResponse::OutputText),
    // Gemini.
    ("modelVersion", InResponse::Model),
    ("candidates.content.parts.text", InResponse::OutputText),
    ("candidates.finishReason", InResponse::FinishReason),
    (
        "usageMetadata.promptTokenCount",
        InResponse::Usage(Count::Input),
    ),
    (
        "usageMetadata.cachedContentTokenCount",
        InResponse::Usage(Count::CachedPartOfInput),
    ),
    (
        "usageMetadata.toolUsePromptTokenCount",
        InResponse::Usage(Count::MoreInput),
    ),
    (
        "usageMetadata.candidatesTokenCount",
        InResponse::Usage(Count::Output),
    ),
    (
        "usageMetadata.thoughtsTokenCount",
        InResponse::Usage(Count::MoreOutput),
    ),
    // Ollama.
    ("response", InResponse::OutputText),
    ("thinking", InResponse::OutputText),
    ("message.content", InResponse::OutputText),
    ("message.thinking", InResponse::OutputText),
    ("prompt_eval_count", InResponse::Usage(Count::Input)),
    ("eval_count", InResponse::Usage(Count::Output)),
];

pub const LAST_EVENT_TYPES: [&str; 4] = [
    "message_stop",
    "response.completed",
    "response.incomplete",
    "response.failed",
];

/// These are all the fields that one policy needs.
#[derive(Default)]
pub struct BodyFields {
    pub(super) request: Fields<InRequest>,
    pub(super) response: Fields<InResponse>,
}

impl BodyFields {
    pub fn new(policy: &Policy) -> Self {
        let mut fields = Self::default();
        // These go first, so that their letter case is the one that counts as exact.
        if policy.limits.iter().any(|limit| limit.counts_tokens) {
            fields.add_providers();
        }
        for (id, attribute) in policy.attributes.list.iter().enumerate() {
            match attribute {
                Attribute::Body(path) => fields
                    .request
                    .insert(path.iter().map(String::as_str), InRequest::Attribute(id)),
                Attribute::LlmModel => fields.request.insert(["model"], InRequest::Attribute(id)),
                _ => {}
            }
        }
        for (index, limit) in policy.limits.iter().enumerate() {
            if let Some(FinalCost::Body(path)) = &limit.final_cost {
                fields.response.insert(
                    path.iter().map(String::as_str),
                    InResponse::FinalCost(index),
                );
            }
        }
        fields
    }

    fn add_providers(&mut self) {
        for (path, meaning) in REQUEST_FIELDS {
            self.request.insert(path.split('.'), *meaning);
        }
        for (index, name) in OTHER_STREAM_OPTIONS.into_iter().enumerate() {
            self.request.insert(
                ["stream_options", name],
                InRequest::OtherStreamOption(index),
            );
        }
        for (path, meaning) in RESPONSE_FIELDS {
            self.response.insert(path.split('.'), *meaning);
        }
        for (name, count) in USAGE_FIELDS {
            for (parent, meaning) in [
                ("usage", InResponse::Usage(*count)),
                ("response.usage", InResponse::Usage(*count)),
                ("message.usage", InResponse::OpeningUsage(*count)),
            ] {
                self.response
                    .insert(parent.split('.').chain(name.split('.')), meaning);
            }
        }
    }
}
