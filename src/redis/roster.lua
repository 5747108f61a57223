-- Keeps a proxy in the roster, and counts the proxies there.
-- KEYS[1]: the roster; a second key is only there for a Cluster to refuse.
-- ARGV: the proxy's id, and its life in milliseconds.
-- Returns Redis's time in microseconds and the count, as two doubles.
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2] ---@type number
local now_ms = math.floor(now / 1000) ---@type number
-- First, because a Redis that is out of memory refuses only a script's first write.
redis.call('ZADD', KEYS[1], now_ms + ARGV[2], ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now_ms)
redis.call('EXPIRE', KEYS[1], 120)
return struct.pack('<dd', now, redis.call('ZCARD', KEYS[1]))
