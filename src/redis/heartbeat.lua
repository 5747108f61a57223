-- Keeps a proxy among the fleet's members, and counts them.
-- KEYS: the list of members and the mark of the proxy's secret. For one server they stand between two more keys:
-- the first only leads Envoy to a server, and the last is in another slot, so that a Cluster refuses the command.
-- ARGV: the proxy's id, and its life in milliseconds. With a life of 0 the script only shows that it may write.
-- Returns three doubles: Redis's time in microseconds, the count, and 1 if Redis has no room for new keys.
local first = #KEYS == 2 and 1 or 2
local members, secret, life_ms = KEYS[first], KEYS[first + 1], tonumber(ARGV[2]) ---@type string, string, number?
if string.sub(members, 1, 9) ~= 'dripgate:' then return redis.error_reply('UNCHANGED Envoy has no route to seeds') end
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2] ---@type number
local now_ms = math.floor(now / 1000) ---@type number
local is_full = false
if life_ms == 0 then
  redis.call('ZREMRANGEBYSCORE', members, '-inf', 0)
else
  -- A full Redis refuses only a script's first write, so this one shows whether it is full and the second succeeds.
  is_full = type(redis.pcall('ZADD', members, now_ms + life_ms, ARGV[1])) == 'table'
  redis.call('ZREMRANGEBYSCORE', members, '-inf', now_ms)
  if is_full then redis.call('ZADD', members, now_ms + life_ms, ARGV[1]) end
  -- The list outlasts its members by a week, because it shows which server is a promoted replica.
  redis.call('EXPIRE', members, 604800)
  redis.call('SET', secret, 1, 'EX', 120)
end
return struct.pack('<ddd', now, redis.call('ZCARD', members), is_full and 1 or 0)
