//! The operator's API and `quota_path`, on a fake clock.

use dripgate_core::limiter::Limiter;
use dripgate_core::request::{MissingKey, NoMetadata, Reader, Request, keys};
use serde_json::{Value, json};

use crate::Proxy;

const TOKEN: &str = "0123456789abcdef0123456789abcdef";

fn operated(limits: &str) -> Proxy {
    Proxy::new(&format!(
        "{{operator: {{token: {TOKEN}}}, quota_path: /Quota/, client_ip: {{from: header.ip}}, limits: {limits}}}"
    ))
}

impl Proxy {
    fn command(&mut self, method: &str, target: &str) -> (u16, Value) {
        let (_, seen) = self.start(&format!(
            "{method} /_dripgate/{target} | authorization: Bearer {TOKEN}"
        ));
        (seen.status, serde_json::from_str(&seen.body).unwrap())
    }

    /// Returns the digest that the first limit gives to this value of the header `k`.
    fn digest(&self, key: &str) -> String {
        let request = Request {
            headers: &[(b"k", key.as_bytes())],
            metadata: &NoMetadata,
        };
        let reader = Reader::new(&self.policy.attributes, request);
        let keys = keys(&reader, &self.policy.limits[0].key, MissingKey::Skip).unwrap();
        format!("{:032x}", keys[0].digest(&self.policy.digest_key))
    }

    fn act(&mut self, command: &str, key: &str, more: &str) -> (u16, Value) {
        self.command(
            "POST",
            &format!("{command}?limit=a&digest={}&{more}", self.digest(key)),
        )
    }

    fn quota(&mut self, headers: &str) -> Value {
        serde_json::from_str::<Value>(&self.start(&format!("GET /quota | {headers}")).1.body)
            .unwrap()["limits"]
            .take()
    }
}

#[test]
fn among_a_million_keys_the_ten_heaviest_are_named_with_nearly_their_counts() {
    const KEYS: f64 = 1e6;
    const REQUESTS: usize = 1_000_000;
    let mut proxy = operated("{name: a, key: header.k, rate: 1000000/s}");
    let mut others: Vec<_> = (0..4)
        .map(|_| Limiter::new(proxy.policy.clone(), proxy.host.host_for(&proxy.policy)))
        .collect();
    let mut counts = [0u64; 11];
    for number in 0..REQUESTS {
        // The golden ratio spreads the draws evenly, and the power makes a key's share fall with its rank.
        let rank = KEYS.powf((number as f64 * 0.618_033_988_749_895).fract()) as usize;
        if let Some(count) = counts.get_mut(rank) {
            *count += 1;
        }
        let key = rank.to_string();
        let request = Request {
            headers: &[(b"k", key.as_bytes())],
            metadata: &NoMetadata,
        };
        let worker = &mut others[number / 7 % 4];
        worker.on_request(1, &Reader::new(&proxy.policy.attributes, request));
        worker.on_end(1, &NoMetadata);
        if number % 5_000 == 4_999 {
            proxy.at((number + 1) as f64 / 20_000.0);
            for worker in &mut others {
                worker.on_tick();
            }
        }
    }
    let (_, top) = proxy.command("GET", "top");
    let heaviest = top["limits"][0]["heaviest"].as_array().unwrap();
    assert_eq!(heaviest.len(), 10);
    for (row, rank) in heaviest.iter().zip(1..) {
        assert_eq!(row["digest"], proxy.digest(&rank.to_string()));
        assert!(
            row["units"].as_u64().unwrap().abs_diff(counts[rank]) * 20 <= counts[rank],
            "{row} {counts:?}"
        );
    }
    assert_eq!(
        proxy.at(125.0).command("GET", "top").1["limits"][0]["heaviest"],
        json!([])
    );
}

#[test]
fn a_block_or_a_grant_holds_until_its_end_even_for_a_client_without_limit() {
    let mut proxy = operated(
        "{name: a, key: header.k, rate: 2/day, overrides: {match: {header.k: free}, rate: unlimited}}",
    );
    for key in ["ann", "free"] {
        assert_eq!(proxy.act("grant", key, "rate=5/day&for=1h").0, 200);
        assert_eq!(proxy.act("block", key, "for=10s").1["blocked_for"], 10);
        assert_eq!(proxy.retry_after(&format!("GET / | k: {key}")), Some(10));
    }
    assert_eq!(
        proxy.quota("k: free")["a"],
        json!({"limit": 5, "remaining": 0, "reset": 10})
    );
    proxy.at(10.0);
    assert_eq!(
        ["ann", "free", "bob"].map(|key| proxy.passes(9, &format!("GET / | k: {key}"))),
        [5, 5, 2]
    );
    proxy.at(3_600.0);
    assert_eq!(
        ["ann", "free"].map(|key| proxy.passes(9, &format!("GET / | k: {key}"))),
        [0, 9]
    );
    assert_eq!(proxy.command("GET", "bans").1["entries"], json!([]));
}

#[test]
fn a_bad_command_changes_nothing_and_names_its_cause() {
    let mut proxy = operated("{name: a, key: header.k, algorithm: fixed_window, rate: 2/day}");
    for (command, more, status, cause) in [
        ("block", "", 400, "for=1h"),
        ("block", "for=9999d", 400, "for: "),
        ("block", "for=1h&check=0", 409, "store.secret"),
        ("grant", "for=1h&rate=5/hour", 400, "like its own 2/day"),
        ("grant", "for=1h&rate=0/day", 400, "above 0"),
        ("usage", "", 404, "the commands are"),
    ] {
        let (found, body) = proxy.act(command, "ann", more);
        assert!(
            found == status && body["detail"].as_str().unwrap().contains(cause),
            "{command} {more}: {body}"
        );
    }
    assert_eq!(proxy.command("GET", "bans").1["entries"], json!([]));
}

#[test]
fn no_spelling_of_the_path_gets_past_without_the_token_and_the_right_one_is_never_refused() {
    let mut proxy = operated("{name: a, key: header.k, rate: 2/day}");
    let paths = [
        "/_dripgate",
        "/_DRIPGATE/top",
        "//_dripgate/",
        "/a/../_dripgate/x",
        "/%5fdripgate;x/top",
        "/_dripgate/../x",
        "/_dripgate%2ftop",
    ];
    let wrong = [
        format!("Bearer {TOKEN}0"),
        format!("Basic  {TOKEN}"),
        TOKEN.into(),
    ];
    for (number, path) in paths.iter().enumerate() {
        for credential in &wrong {
            let (_, seen) = proxy.start(&format!(
                "POST {path} | ip: 192.0.2.{number} | authorization: {credential}"
            ));
            assert_eq!(seen.status, 401, "{path} {credential}");
        }
    }
    let statuses: Vec<u16> = (0..12)
        .map(|_| proxy.start("GET /_dripgate/top").1.status)
        .collect();
    assert_eq!(statuses, [[401; 10].as_slice(), &[429; 2]].concat());
    assert_eq!(
        (
            proxy.command("GET", "top").0,
            proxy.send("GET /_dripgates").status
        ),
        (200, 200)
    );
}

#[test]
fn the_quota_path_spends_nothing_shows_only_the_callers_own_and_has_a_rate() {
    let mut proxy = operated(
        "[{name: a, key: header.k, match: {path: /x}, rate: 2/10s}, {name: other, key: header.j, missing_key: skip, rate: 9/day},
          {name: hidden, key: header.k, rate: 9/day, quota_headers: none}, {name: shadow, key: header.k, rate: 9/day, mode: shadow}]",
    );
    assert_eq!(
        proxy.quota("k: ann | ip: 192.0.2.1"),
        json!({"a": {"limit": 2, "remaining": 2, "reset": 0}})
    );
    assert_eq!(proxy.passes(3, "GET /x | k: ann"), 2);
    assert_eq!(
        proxy.quota("k: ann | ip: 192.0.2.1"),
        json!({"a": {"limit": 2, "remaining": 0, "reset": 10}})
    );
    let mut answered = |addresses: u32| {
        (0..300)
            .filter(|number| {
                proxy
                    .start(&format!("GET /quota | ip: 10.0.{}.1", number % addresses))
                    .1
                    .status
                    == 200
            })
            .count()
    };
    assert_eq!([answered(1), answered(200)], [10, 88]);
}

#[test]
fn a_hash_in_a_match_stands_for_its_value_and_nothing_else() {
    // This is the SHA-256 of `test`.
    let hash = "sha256:9F86D081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";
    for padding in [0, 5] {
        let others: String = (0..padding)
            .map(|number| {
                format!("{{match: {{header.authorization: 'Bearer {number}'}}, rate: 9/day}},")
            })
            .collect();
        let mut proxy = Proxy::new(&format!(
            "limits: {{name: a, key: [header.k, header.authorization], rate: 1/day, overrides: [{others}
              {{match: [{{header.k: '{hash}'}}, {{header.authorization: ['Basic x', '{hash}']}}], rate: 3/day}}]}}"
        ));
        let headers = [
            "k: test".into(),
            "authorization: Bearer test".into(),
            format!("k: {hash}"),
            "k: Test".to_owned(),
        ];
        assert_eq!(
            headers.map(|header| proxy.passes(5, &format!("GET / | {header}"))),
            [3, 3, 1, 1]
        );
    }
}
