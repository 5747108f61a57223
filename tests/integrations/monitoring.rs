use dripgate_tests::envoy::Setup;
use dripgate_tests::eventually;
use dripgate_tests::prometheus::{Prometheus, dashboard_queries};
use dripgate_tests::redis::Redis;
use serde_json::json;

#[test]
fn every_dashboard_query_and_alert_works_on_what_prometheus_scrapes() {
    let mut redis = Redis::start();
    let config = "{max_keys: 1, client_ip: {from: header.ip}, limits: [{name: keys, key: header.k, rate: 9/day}, {name: tight, match: {path: /tight}, key: ip, rate: 1/day}]}";
    let tagged = Setup::fleet(config, &redis)
        .with(|setup| setup.bootstrap["stats_flush_interval"] = "0.2s".into());
    // As under Istio, which owns the bootstrap.
    let untagged = tagged
        .clone()
        .with(|setup| setup.bootstrap["stats_config"] = json!({}));
    let fleet = [tagged.start(), untagged.start()];

    let bare = Setup::example("envoy")
        .with(|setup| drop(setup.filters().remove(0)))
        .start();
    let prometheus =
        Prometheus::scraping(&[fleet[0].admin_port, fleet[1].admin_port, bare.admin_port]);
    let values = |query: &str| prometheus.values(query);
    let traffic = || {
        for envoy in &fleet {
            for path in ["/", "/tight"] {
                envoy.send(&format!("GET {path} | k: {}", fastrand::u32(..)));
            }
        }
    };
    for query in dashboard_queries() {
        eventually(&format!("{query} has a value"), || {
            traffic();
            values(&query).iter().any(|value| value.is_finite())
        });
    }
    for metric in [
        "allowed",
        "refused",
        "delayed",
        "shadow_refused",
        "missing_key",
    ] {
        eventually(&format!("both proxies label {metric} alike"), || {
            values(&format!("count by (limit) (dripgate_limit_{metric})")) == [2.0, 2.0]
        });
        eventually(
            &format!("both proxies label {metric} of a namespace alike"),
            || {
                values(&format!(
                    "count by (limit) (dripgate_by_namespace_limit_{metric}{{dripgate_namespace='demo'}})"
                )) == [2.0, 2.0]
            },
        );
    }
    assert_eq!(
        values("count(dripgate_by_namespace_store_healthy{dripgate_namespace='demo'})"),
        [2.0]
    );

    let absent = prometheus.query_of_alert("DripgateAbsent");
    eventually("only the proxy without Dripgate is reported", || {
        values(&absent).len() == 1
    });

    redis.process.kill();
    eventually("every alert is on its way", || {
        for _ in 0..5 {
            traffic();
        }
        let rules = prometheus.alerts();
        rules.len() == 6
            && rules
                .iter()
                .all(|rule| rule["health"] == "ok" && rule["state"] == "pending")
    });
}
