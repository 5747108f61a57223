//! The text formats. Each is told from the others by where its quotes and brackets stand.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::fields::{self, Fields, Place};
use super::values::Values;

const MAX_TOKENS: usize = 22;

struct Format {
    /// This has the first byte of each of the first fields, with `.` for any.
    marks: &'static str,
    /// These are the fields in order, by their names in the same software's JSON.
    names: &'static [&'static str],
}

const ISTIO: Format = Format {
    marks: r#"["...."...."..."#,
    names: &[
        "start_time request response_code response_flags response_code_details connection_termination_details \
        upstream_transport_failure_reason bytes_received bytes_sent duration upstream_service_time x_forwarded_for user_agent \
        x_request_id authority upstream_host upstream_cluster upstream_local_address downstream_local_address \
        downstream_remote_address requested_server_name route_name",
    ],
};
const ENVOY: Format = Format {
    marks: r#"["......"...."#,
    names: &[
        "start_time request response_code response_flags bytes_received bytes_sent duration upstream_service_time \
        x_forwarded_for user_agent x_request_id authority upstream_host",
    ],
};

const COMBINED: &str = "remote_addr ident remote_user time_local request status body_bytes_sent http_referer http_user_agent";
const INGRESS_NGINX: Format = Format {
    marks: r#"...["..""..["#,
    names: &[COMBINED, "request_length request_time proxy_upstream_name"],
};
const TRAEFIK: Format = Format {
    marks: r#"...["..""."""#,
    names: &[COMBINED, "request_count router_name service_url duration"],
};
/// This is nginx's own `main` format.
const NGINX: Format = Format {
    marks: r#"...["..""""#,
    names: &[COMBINED, "http_x_forwarded_for"],
};
const COMMON: Format = Format {
    marks: r#"...[".."#,
    names: &[COMBINED],
};
const APACHE_WITH_HOST: Format = Format {
    marks: r#"....[".."#,
    names: &["host", COMBINED],
};

const LOAD_BALANCER: &str = "elb client_port target_port request_processing_time target_processing_time \
    response_processing_time elb_status_code target_status_code received_bytes sent_bytes request user_agent";
const AWS_APPLICATION: Format = Format {
    marks: r#"............"""#,
    names: &[
        "type time",
        LOAD_BALANCER,
        "ssl_cipher ssl_protocol target_group_arn trace_id domain_name chosen_cert_arn matched_rule_priority request_creation_time",
    ],
};
/// Its time comes first, and has been taken off like a wrapper's.
const AWS_CLASSIC: Format = Format {
    marks: r#".........."""#,
    names: &[LOAD_BALANCER],
};

/// Where a line has the marks of several, the first stands.
const FORMATS: [Format; 9] = [
    ISTIO,
    ENVOY,
    NGINX,
    INGRESS_NGINX,
    TRAEFIK,
    COMMON,
    APACHE_WITH_HOST,
    AWS_APPLICATION,
    AWS_CLASSIC,
];

/// For each format, this has the places that each of its fields fills.
pub struct Layouts<'f>([Vec<&'f [Place]>; FORMATS.len()]);

impl<'f> Layouts<'f> {
    pub fn new(fields: &'f Fields) -> Self {
        let places = |name: &str| {
            fields
                .find(name.as_bytes())
                .map_or(&[][..], |found| &found.places)
        };
        Self(FORMATS.map(|format| {
            format
                .names
                .iter()
                .flat_map(|names| names.split_whitespace())
                .map(places)
                .collect()
        }))
    }

    pub fn read<'a>(&self, line: &'a [u8], values: &mut Values<'a>) -> Result<(), &'static str> {
        let escapes = !line.starts_with(b"[");
        let tokens: SmallVec<[_; MAX_TOKENS]> = Tokens {
            rest: line,
            escapes,
        }
        .take(MAX_TOKENS)
        .collect();
        let has_marks = |format: &Format| {
            tokens.len() >= format.marks.len()
                && format
                    .marks
                    .bytes()
                    .zip(&tokens)
                    .all(|(mark, (opener, _))| mark == b'.' || mark == *opener)
        };
        let format = FORMATS
            .iter()
            .position(has_marks)
            .ok_or("not in a known format")?;
        let is_load_balancers = FORMATS[format].names.contains(&LOAD_BALANCER);
        for (places, (_, token)) in self.0[format].iter().zip(tokens) {
            for place in *places {
                let token = if is_load_balancers && place.column == fields::PEER {
                    without_port(token)
                } else {
                    token
                };
                values.offer(
                    *place,
                    if escapes {
                        unescape(token)
                    } else {
                        token.into()
                    },
                );
            }
        }
        Ok(())
    }
}

/// AWS writes an IPv6 address and its port with no brackets.
fn without_port(address: &[u8]) -> &[u8] {
    &address[..memchr::memrchr(b':', address).unwrap_or(address.len())]
}

/// This gives words, `[bracketed]` texts and `"quoted"` ones, each with its first byte.
struct Tokens<'a> {
    rest: &'a [u8],
    /// Web servers put a backslash before a quote in a value. Envoy does not.
    escapes: bool,
}

impl<'a> Iterator for Tokens<'a> {
    type Item = (u8, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        // One space parts two fields, since a field may be empty.
        let text = self.rest.strip_prefix(b" ").unwrap_or(self.rest);
        let (&opener, inner) = text.split_first()?;
        let token = match opener {
            b'[' => memchr::memchr(b']', inner)
                .filter(|end| matches!(inner.get(end + 1), None | Some(b' ')))
                .map(|end| &inner[..end]),
            b'"' => Some(&inner[..self.closing_quote(inner)?]),
            _ => None,
        };
        let word = || {
            &text[..text
                .iter()
                .position(|byte| *byte == b' ')
                .unwrap_or(text.len())]
        };
        let (token, length) =
            token.map_or_else(|| (word(), word().len()), |token| (token, token.len() + 2));
        self.rest = &text[length..];
        Some((opener, token))
    }
}

impl Tokens<'_> {
    fn closing_quote(&self, inner: &[u8]) -> Option<usize> {
        let mut within = false;
        memchr::memchr_iter(b'"', inner).find(|&at| {
            if self.escapes {
                return inner[..at]
                    .iter()
                    .rev()
                    .take_while(|byte| **byte == b'\\')
                    .count()
                    % 2
                    == 0;
            }
            // A quoted word inside a user agent does not end it, unless the next field follows.
            let closes = matches!(&inner[at + 1..], [] | [b' ', b'"', ..])
                || (!within && inner.get(at + 1) == Some(&b' '));
            within = !within;
            closes
        })
    }
}

/// Undoes `\"`, `\\` and `\xHH`.
fn unescape(mut text: &[u8]) -> Cow<'_, [u8]> {
    let mut plain = Vec::new();
    while let Some(backslash) = memchr::memchr(b'\\', text)
        && let Some(&escaped) = text.get(backslash + 1)
    {
        plain.extend(&text[..backslash]);
        text = &text[backslash + 2..];
        if escaped == b'x'
            && let Some(byte) = hex_byte(text)
        {
            plain.push(byte);
            text = &text[2..];
        } else {
            plain.push(escaped);
        }
    }
    if plain.is_empty() {
        text.into()
    } else {
        [&plain, text].concat().into()
    }
}

fn hex_byte(text: &[u8]) -> Option<u8> {
    u8::from_str_radix(str::from_utf8(text.get(..2)?).ok()?, 16).ok()
}
