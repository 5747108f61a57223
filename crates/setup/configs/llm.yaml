quota_headers: openai
limits:
  - name: requests
    key: header.authorization
    rate: 60/minute
  - name: tokens
    key: [header.authorization, llm.model]
    rate: 10000/minute
    cost: tokens
