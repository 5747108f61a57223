use super::*;

fn client(client_ip: &str, source: &str, headers: &str) -> Option<String> {
    let Limiter { policy, .. } =
        Proxy::new(&format!("{{client_ip: {client_ip}, limits: {{name: a, key: ip, rate: 1/s}}}}")).limiter;
    let headers: Vec<_> = headers.split(" | ").map(|line| (&b"x-forwarded-for"[..], line.as_bytes())).collect();
    let request = Request { headers: &headers, properties: &|_| Some(source.into()) };
    Reader::new(&policy.attributes, request).address().map(|address| address.to_string())
}

#[test]
fn the_client_is_found_however_envoy_is_set_up() {
    let cases = [
        // use_remote_address is off: Envoy appends nothing, and takes the last entry with port 0.
        ("{trusted_hops: 1}", "2.2.2.2:0", "6.6.6.6, 2.2.2.2", Some("2.2.2.2")),
        ("{trusted_hops: 2}", "3.3.3.3:0", "3.3.3.3, 2.2.2.2 | 3.3.3.3", Some("2.2.2.2")),
        ("{trusted_hops: 1}", "10.0.0.1:999", "6.6.6.6, 2.2.2.2:4711", Some("2.2.2.2")),
        ("{trusted_hops: 0}", "6.6.6.6:0", "6.6.6.6", None),
        // It is on: Envoy appends its peer, or its own address for a peer on loopback.
        ("{trusted_hops: 1}", "10.0.0.1:999", "6.6.6.6, 2.2.2.2, 10.0.0.1", Some("2.2.2.2")),
        ("{trusted_hops: 1}", "127.0.0.1:999", "6.6.6.6,[::ffff:2.2.2.2],10.9.9.9", Some("2.2.2.2")),
        ("{trusted_hops: 1}", "10.0.0.1:999", "10.0.0.1", None),
        ("{trusted_hops: 1}", "10.0.0.1:999", "6.6.6.6, unknown, 10.0.0.1", None),
        ("{trusted_hops: 0}", "[2001:db8::1]:999", "6.6.6.6, 2001:db8::1", Some("2001:db8::1")),
        // With skip_xff_append, and with xff_num_trusted_hops.
        ("{trusted_hops: 1}", "10.0.0.1:999", "6.6.6.6, 2.2.2.2", Some("2.2.2.2")),
        ("{trusted_hops: 1}", "2.2.2.2:0", "6.6.6.6, 2.2.2.2, 10.0.0.1", Some("2.2.2.2")),
        ("{from: envoy}", "2.2.2.2:0", "6.6.6.6", Some("2.2.2.2")),
        ("{from: header.x-forwarded-for}", "10.0.0.1:999", "6.6.6.6 | 2.2.2.2", Some("2.2.2.2")),
    ];
    for (client_ip, source, headers, expected) in cases {
        assert_eq!(client(client_ip, source, headers).as_deref(), expected, "{client_ip} {source} {headers}");
    }
}

#[test]
fn unknown_clients_share_a_counter_that_no_address_exempts_and_no_ban_closes() {
    let mut proxy = Proxy::new(
        "{client_ip: {from: header.ip}, exempt: {ip: [10.0.0.0/8, '::/0']}, limits: {name: a, key: ip, rate: 1/s, ban: 1h}}",
    );
    assert_eq!(
        proxy.statuses(["GET /", "GET / | ip: junk", "GET / | ip: 10.1.2.3", "GET / | ip: ::ffff:10.1.2.3"]),
        [200, 429, 200, 200]
    );
    assert_eq!(proxy.host.metric(Metric::UnknownClient), 2);
    assert_eq!(proxy.at(1.0).passes(2, "GET /"), 1);
}

#[test]
fn a_fallback_address_never_shares_a_counter_with_a_header_that_looks_like_one() {
    let mut proxy =
        Proxy::new("{client_ip: {from: header.ip, ipv4_prefix: 24}, limits: {name: a, key: header.k, rate: 1/hour}}");
    assert_eq!(
        proxy.statuses(["GET / | k: 2.2.2.0", "GET / | ip: 2.2.2.0", "GET / | ip: 2.2.2.9", "GET / | ip: 2.2.3.9"]),
        [200, 200, 429, 200]
    );
}
