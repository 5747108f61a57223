//! Thousands of requests at once, over HTTP/2.

use std::collections::BTreeMap;
use std::time::Duration;

/// Envoy allows 1,024 streams on a connection.
const STREAMS_PER_CONNECTION: usize = 1_000;

/// Sends a request for the path with each of these values in the header `k`, without waiting for
/// any answer, and then counts the answers by status.
pub fn burst(
    port: u16,
    path: &str,
    keys: impl IntoIterator<Item = String>,
) -> BTreeMap<u16, usize> {
    let keys: Vec<String> = keys.into_iter().collect();
    let send_all = async {
        let mut responses = Vec::new();
        for keys in keys.chunks(STREAMS_PER_CONNECTION) {
            let stream = tokio::net::TcpStream::connect(("127.0.0.1", port))
                .await
                .unwrap();
            let mut builder = h2::client::Builder::new();
            builder
                .initial_connection_window_size(1 << 30)
                .max_concurrent_reset_streams(STREAMS_PER_CONNECTION);
            let (mut sender, connection) = builder.handshake::<_, &[u8]>(stream).await.unwrap();
            tokio::spawn(connection);
            for key in keys {
                let request = http::Request::get(format!("http://api.test{path}"))
                    .header("k", key)
                    .body(())
                    .unwrap();
                responses.push(sender.send_request(request, true).unwrap().0);
            }
        }
        let mut statuses = BTreeMap::new();
        for response in responses {
            let mut response = response.await.unwrap();
            *statuses.entry(response.status().as_u16()).or_default() += 1;
            while response.body_mut().data().await.is_some() {}
        }
        statuses
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime
        .block_on(async { tokio::time::timeout(Duration::from_secs(120), send_all).await })
        .unwrap()
}

/// The keys for a burst from one client.
pub fn one_key(key: &str, requests: usize) -> impl Iterator<Item = String> {
    std::iter::repeat_n(key.to_owned(), requests)
}
