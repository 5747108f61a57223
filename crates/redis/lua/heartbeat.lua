-- Keeps a proxy among the fleet's members, and counts them.
--
-- KEYS are the list of members and the key that shows the proxy's secret. For one server they stand
-- between two more keys. The first only leads the command to a server, and the last is in another
-- slot, so that a Cluster refuses the command.
-- ARGV is the proxy's id, and its life in milliseconds. With a life of 0 the script only shows that
-- it may write.
--
-- It returns three doubles: Redis's time in microseconds, the number of members, and 1 if Redis has
-- no room for new keys.

-- The list outlasts its members by a week, because it shows which server is a promoted replica.
local LIST_LIFE_S = 7 * 24 * 3600
local SECRET_LIFE_S = 120

local first = #KEYS == 2 and 1 or 2
local members, secret = KEYS[first], KEYS[first + 1] ---@type string, string
local proxy, life_ms = ARGV[1], tonumber(ARGV[2]) ---@type string, number?
-- The proxy should have taken off the prefix that asks for a Cluster's seeds.
if string.find(members, 'dripgate:', 1, true) ~= 1 then
  return redis.error_reply('UNCHANGED Envoy has no route to seeds')
end

local time = redis.call('TIME')
local now = time[1] * RUST.SECOND + time[2] ---@type number
local now_ms = math.floor(now / 1000) ---@type number
local is_full = false
if life_ms == 0 then
  redis.call('ZREMRANGEBYSCORE', members, '-inf', 0)
else
  -- A full Redis refuses only a script's first write, so this shows whether it is full.
  is_full = type(redis.pcall('ZADD', members, now_ms + life_ms, proxy)) == 'table'
  redis.call('ZREMRANGEBYSCORE', members, '-inf', now_ms)
  if is_full then
    redis.call('ZADD', members, now_ms + life_ms, proxy)
  end
  redis.call('EXPIRE', members, LIST_LIFE_S)
  redis.call('SET', secret, 1, 'EX', SECRET_LIFE_S)
end
return struct.pack('<ddd', now, redis.call('ZCARD', members), is_full and 1 or 0)
