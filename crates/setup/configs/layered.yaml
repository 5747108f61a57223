client_ip: {trusted_hops: 0}
exempt: {path: /healthz}
limits:
  - name: door
    key: ip
    rate: 50/second
    quota_headers: none
  - name: plan
    key: jwt.sub
    rate: 1000/hour
    overrides:
      - {match: {jwt.plan: pro}, rate: 50000/hour}
      - {match: {jwt.sub: [billing, indexer]}, rate: unlimited}
  - name: search
    match: {path: /search/**}
    key: jwt.sub
    algorithm: sliding_counter
    rate: 10/minute
  - name: uploads
    match: {path: /files/**, method: [PUT, POST]}
    key: jwt.sub
    algorithm: leaky_bucket
    rate: 2/second
    queue: 20
  - name: login
    match: {path: /login}
    key: ip
    algorithm: sliding_log
    rate: 5/15m
    count_status: [401, 403]
    ban: 1h
