use dripgate_core::request::SourceAddress;

use super::*;

/// A source with port 0 stands for one that the proxy took from a header.
fn client(client_ip: &str, source: &str, lines: &str) -> Option<String> {
    let policy = policy(&format!(
        "{{client_ip: {client_ip}, limits: {{name: a, key: ip, rate: 1/s}}}}"
    ));
    let name = policy
        .attributes
        .client_ip
        .as_ref()?
        .source
        .header()
        .unwrap_or("x-forwarded-for");
    let headers: Vec<_> = lines
        .split(" | ")
        .map(|line| (name.as_bytes(), line.as_bytes()))
        .collect();
    let metadata = FixedMetadata {
        source_address: SourceAddress::parse(source.as_bytes()),
        ..FixedMetadata::default()
    };
    let request = Request {
        headers: &headers,
        metadata: &metadata,
    };
    Reader::new(&policy.attributes, request)
        .address()
        .map(|address| address.to_string())
}

#[test]
fn the_client_is_found_however_the_proxy_is_set_up() {
    let cases = [
        // The proxy appends nothing, and takes the last entry for the source.
        (
            "{trusted_hops: 1}",
            "2.2.2.2:0",
            "6.6.6.6, 2.2.2.2",
            Some("2.2.2.2"),
        ),
        (
            "{trusted_hops: 2}",
            "3.3.3.3:0",
            "3.3.3.3, 2.2.2.2 | 3.3.3.3",
            Some("2.2.2.2"),
        ),
        (
            "{trusted_hops: 1}",
            "10.0.0.1:999",
            "6.6.6.6, 2.2.2.2:4711",
            Some("2.2.2.2"),
        ),
        ("{trusted_hops: 0}", "6.6.6.6:0", "6.6.6.6", None),
        // The proxy appends its peer, or its own address for a peer on loopback.
        (
            "{trusted_hops: 1}",
            "10.0.0.1:999",
            "6.6.6.6, 2.2.2.2, 10.0.0.1",
            Some("2.2.2.2"),
        ),
        (
            "{trusted_hops: 1}",
            "127.0.0.1:999",
            "6.6.6.6,[::ffff:2.2.2.2],10.9.9.9",
            Some("2.2.2.2"),
        ),
        ("{trusted_hops: 1}", "10.0.0.1:999", "10.0.0.1", None),
        (
            "{trusted_hops: 1}",
            "10.0.0.1:999",
            "6.6.6.6, unknown, 10.0.0.1",
            None,
        ),
        (
            "{trusted_hops: 0}",
            "[2001:db8::1]:999",
            "6.6.6.6, 2001:db8::1",
            Some("2001:db8::1"),
        ),
        // The proxy is set up to append nothing, or to skip hops itself.
        (
            "{trusted_hops: 1}",
            "10.0.0.1:999",
            "6.6.6.6, 2.2.2.2",
            Some("2.2.2.2"),
        ),
        (
            "{trusted_hops: 1}",
            "2.2.2.2:0",
            "6.6.6.6, 2.2.2.2, 10.0.0.1",
            Some("2.2.2.2"),
        ),
        ("{from: envoy}", "2.2.2.2:0", "6.6.6.6", Some("2.2.2.2")),
        (
            "{from: header.x-forwarded-for}",
            "10.0.0.1:999",
            "6.6.6.6 | 2.2.2.2",
            Some("2.2.2.2"),
        ),
    ];
    for (client_ip, source, headers, expected) in cases {
        assert_eq!(
            client(client_ip, source, headers).as_deref(),
            expected,
            "{client_ip} {source} {headers}"
        );
    }
}

#[test]
fn unknown_clients_share_a_counter_that_no_address_exempts_and_no_ban_closes() {
    let mut proxy = Proxy::new(
        "{client_ip: {from: header.ip}, exempt: {ip: [10.0.0.0/8, '::/0']}, limits: {name: a, key: ip, rate: 1/s, ban: 1h}}",
    );
    assert_eq!(
        proxy.statuses([
            "GET /",
            "GET / | ip: junk",
            "GET / | ip: 10.1.2.3",
            "GET / | ip: ::ffff:10.1.2.3"
        ]),
        [200, 429, 200, 200]
    );
    assert_eq!(proxy.host.metrics.get(Metric::UnknownClient), 2);
    assert_eq!(proxy.at(1.0).passes(2, "GET /"), 1);
}

#[test]
fn a_fallback_address_never_shares_a_counter_with_a_header_that_looks_like_one() {
    let mut proxy = Proxy::new(
        "{client_ip: {from: header.ip, ipv4_prefix: 24}, limits: {name: a, key: header.k, rate: 1/hour}}",
    );
    assert_eq!(
        proxy.statuses([
            "GET / | k: 2.2.2.0",
            "GET / | ip: 2.2.2.0",
            "GET / | ip: 2.2.2.9",
            "GET / | ip: 2.2.3.9"
        ]),
        [200, 200, 429, 200]
    );
}

#[test]
fn the_client_is_the_first_address_that_is_no_trusted_proxy() {
    let cases = [
        (
            "10.0.0.1:999",
            "6.6.6.6, 2.2.2.2, 10.0.0.7, 10.0.0.1",
            Some("2.2.2.2"),
        ),
        ("10.0.0.1:999", "6.6.6.6, 2.2.2.2", Some("2.2.2.2")),
        ("3.3.3.3:999", "6.6.6.6, 10.0.0.7, 3.3.3.3", Some("3.3.3.3")),
        ("10.0.0.1:999", "10.0.0.9, 10.0.0.1", Some("10.0.0.9")),
        ("10.0.0.1:999", "6.6.6.6, junk, 10.0.0.1", None),
        // The proxy took the last entry for the source, so the peer is hidden and may be anybody.
        ("10.0.0.7:0", "6.6.6.6, 10.0.0.7", None),
    ];
    for (source, lines, expected) in cases {
        assert_eq!(
            client("{trusted_proxies: 10.0.0.0/8}", source, lines).as_deref(),
            expected,
            "{source} {lines}"
        );
    }
    let forwarded = "{trusted_proxies: [10.0.0.0/8], from: header.forwarded}";
    assert_eq!(
        client(
            forwarded,
            "10.0.0.1:9",
            "for=6.6.6.6, for=2.2.2.2 | for=10.0.0.2"
        )
        .as_deref(),
        Some("2.2.2.2")
    );
}

#[test]
fn clients_stay_apart_behind_nat64_and_in_each_header_format() {
    let cases = [
        (
            "x-real-ip",
            ["64:ff9b::cb00:7115", "64:ff9b::c633:6401", "203.0.113.21"],
        ),
        (
            "forwarded",
            [
                "for=203.0.113.7;proto=https",
                "for=203.0.113.8;proto=https",
                "by=a; For=\"203.0.113.7:80\"",
            ],
        ),
        (
            "forwarded",
            [
                "for=\"[2001:db8:1::1]:_a\"",
                "for=\"[2001:db8:2::1]\"",
                "for=9.9.9.9, for=\"[2001:db8:1::2]\"",
            ],
        ),
        (
            "cloudfront-viewer-address",
            [
                "2001:db8:1:1:2:3:4:5:46532",
                "2001:db8:1:2:2:3:4:5:46532",
                "2001:db8:1:1::9:443",
            ],
        ),
    ];
    for (name, values) in cases {
        let mut proxy = Proxy::new(&format!(
            "{{client_ip: {{from: header.{name}}}, limits: {{name: a, key: ip, rate: 1/hour}}}}"
        ));
        assert_eq!(
            values.map(|value| proxy.send(&format!("GET / | {name}: {value}")).status),
            [200, 200, 429],
            "{values:?}"
        );
        assert_eq!(proxy.host.metrics.get(Metric::UnknownClient), 0);
    }
}
