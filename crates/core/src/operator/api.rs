//! The two paths that Dripgate answers itself: the operator's API, and `quota_path`.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use siphasher::sip::SipHasher24;
use subtle::ConstantTimeEq;

use super::console::{Action, Command, Problem};
use super::task::{Line, Task};
use super::{Operator, quota};
use crate::counting::RequestId;
use crate::policy::{Limit, OperatorSettings, Policy, parse_duration};
use crate::request::{Reader, Request};

const DEFAULT_TOP: usize = 10;
const MAX_TOP: usize = 100;
/// A worker has at most this many requests for `quota_path` waiting for the store.
const MAX_WAITING: usize = 100;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: Value,
}

impl From<Result<Value, Problem>> for Reply {
    fn from(result: Result<Value, Problem>) -> Self {
        match result {
            Ok(body) => Self { status: 200, body },
            Err(Problem { status, detail }) => Self {
                status,
                body: json!({"status": status, "detail": detail}),
            },
        }
    }
}

fn refusal(status: u16, detail: &str) -> Reply {
    Err(Problem::new(status, detail)).into()
}

/// A caller that worked a digest out sends this with it, to show that it has the proxy's key and secret.
pub fn client_check(policy: &Policy, limit: &Limit) -> String {
    format!(
        "{:016x}",
        SipHasher24::new_with_key(&policy.digest_key).hash(&limit.identity.to_le_bytes())
    )
}

impl Operator {
    /// Returns `None` for a request to any other path, and `Some(None)` if the reply must wait for the store.
    pub fn on_request(&mut self, id: RequestId, reader: &Reader) -> Option<Option<Reply>> {
        let policy = self.policy.clone();
        let request = &reader.request;
        // Whatever a server might take for one of these paths is ours, so that no token is ever forwarded.
        let readings = request.path_readings();
        if let Some(settings) = &policy.operator
            && let Some(name) = readings
                .iter()
                .find_map(|path| within(path, &settings.path))
        {
            return Some(self.on_command(id, name, settings, reader));
        }
        let path = policy.quota_path.as_ref()?;
        let is_get = matches!(request.header(":method").next(), Some(b"GET" | b"HEAD"));
        if !is_get || !readings.iter().any(|reading| **reading == *path.as_bytes()) {
            return None;
        }
        if self.jobs.len() >= MAX_WAITING || !self.quota_requests.admits(reader) {
            return Some(Some(refusal(429, "the quota has been asked for too often")));
        }
        self.refresh_now();
        let line = Line::default();
        let clients = quota::clients(&policy, &self.in_force, reader, &*self.host.clock);
        let standing = quota::standing(self.console(&line), clients);
        Some(self.start(
            Some(id),
            Task::new(line, async { Some(Ok(standing.await).into()) }),
        ))
    }

    fn on_command(
        &mut self,
        id: RequestId,
        name: &[u8],
        settings: &OperatorSettings,
        reader: &Reader,
    ) -> Option<Reply> {
        if !has_token(&reader.request, settings) {
            return Some(if self.wrong_tokens.admits(reader) {
                refusal(
                    401,
                    "send the operator's token as Authorization: Bearer TOKEN",
                )
            } else {
                refusal(429, "too many wrong tokens have been sent")
            });
        }
        let command = match parse(name, &reader.request, &self.policy) {
            Ok(command) => command,
            Err(problem) => return Some(Err(problem).into()),
        };
        let line = Line::default();
        let result = self.console(&line).run(command);
        self.start(
            Some(id),
            Task::new(line, async { Some(result.await.into()) }),
        )
    }
}

/// Returns the rest of the path, if it is the root or lies under it.
fn within<'a>(path: &'a [u8], root: &str) -> Option<&'a [u8]> {
    match path.strip_prefix(root.as_bytes())? {
        [] => Some(&[]),
        [b'/', rest @ ..] => Some(rest),
        _ => None,
    }
}

fn has_token(request: &Request, settings: &OperatorSettings) -> bool {
    let line = request.header("authorization").next().unwrap_or_default();
    let Some((scheme, token)) = line.split_at_checked("bearer ".len()) else {
        return false;
    };
    scheme.eq_ignore_ascii_case(b"bearer ")
        && Sha256::digest(token.trim_ascii())[..]
            .ct_eq(&settings.token_hash)
            .into()
}

/// No error repeats what the caller sent.
fn parse(name: &[u8], request: &Request, policy: &Policy) -> Result<Command, Problem> {
    let parameter = |name| {
        request
            .query_values(name)
            .next()
            .map(|value| String::from_utf8_lossy(&value).into_owned())
    };
    let bad = |detail: &str| Problem::new(400, detail);
    let duration = || {
        let text = parameter("for").ok_or_else(|| bad("give the parameter for, such as for=1h"))?;
        parse_duration(&text).map_err(|problem| bad(&format!("for: {problem}")))
    };
    let action = match (request.header(":method").next().unwrap_or_default(), name) {
        (b"GET", b"bans") => return Ok(Command::Bans),
        (b"GET", b"top") => {
            return match parameter("count").map_or(Ok(DEFAULT_TOP), |text| text.parse()) {
                Ok(count @ 1..=MAX_TOP) => Ok(Command::Top { count }),
                _ => Err(bad(&format!("count: write a number from 1 to {MAX_TOP}"))),
            };
        }
        (b"GET", b"usage") => Action::Usage,
        (b"POST", b"reset") => Action::Reset,
        (b"POST", b"block") => Action::Block {
            duration: duration()?,
        },
        (b"POST", b"grant") => Action::Grant {
            rate: parameter("rate").unwrap_or_default(),
            duration: duration()?,
        },
        _ => {
            return Err(Problem::new(
                404,
                "the commands are GET top, bans and usage, and POST reset, block and grant",
            ));
        }
    };
    let name = parameter("limit");
    let limit = policy
        .limits
        .iter()
        .position(|limit| Some(&limit.name) == name.as_ref());
    let limit =
        limit.ok_or_else(|| Problem::new(404, "limit: this proxy has no limit of that name"))?;
    let digest = parameter("digest").and_then(|text| u128::from_str_radix(&text, 16).ok());
    let digest = digest
        .ok_or_else(|| bad("digest: write the 32 hexadecimal digits of the client's digest"))?;
    if parameter("check").is_some_and(|check| check != client_check(policy, &policy.limits[limit]))
    {
        let detail = "this proxy has another key or store.secret for that limit, so the digest would \
                      name nobody; use the config that the proxy runs";
        return Err(Problem::new(409, detail));
    }
    Ok(Command::Client {
        limit,
        digest,
        action,
    })
}
