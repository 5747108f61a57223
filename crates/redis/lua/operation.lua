-- Carries out one operation for an operator.
--
-- ARGV is the operation's name, the number of leading keys that only lead the command to a server, and
-- then its own arguments. Each reply begins with Redis's time in microseconds, as a double.

local RANKING_SIZE = 1000
local COUNTS_LIFE_S = 120

local name, skipped = ARGV[1], tonumber(ARGV[2]) or 0 ---@type string, number
local time = redis.call('TIME')
local now = struct.pack('<d', time[1] * RUST.SECOND + time[2]) ---@type string

---@type fun(number: number): string
local function key(number)
  return KEYS[skipped + number]
end

-- The proxy should have taken off the prefix that asks for a Cluster's seeds.
if string.find(KEYS[1], 'dripgate:', 1, true) ~= 1 then
  return redis.error_reply('UNCHANGED Envoy has no route to seeds')
end

-- The key is a counter. The reply is that of batch.lua.
if name == 'read' or name == 'delete' then
  local stored = redis.call('GET', key(1)) or ''
  if name == 'delete' then
    redis.call('DEL', key(1))
  end
  return now .. struct.pack('<d', RUST.ONLY_NODE) .. stored
end

-- The keys are the version of the blocks and grants, and their list. The reply has the version, and
-- for `fetch` the list too, unless the caller has that version.
if name == 'fetch' or name == 'swap' then
  -- Both are read each time, so that a Redis which evicts idle keys takes neither for idle.
  local stored, list = redis.call('GET', key(2)), ''
  local version = stored and redis.call('GET', key(1)) or '0'
  if name == 'fetch' and version ~= ARGV[3] then
    list = version ~= '0' and stored or ''
  elseif name == 'swap' and version == ARGV[3] then
    version = ARGV[4]
    -- A full Redis refuses only a script's first write, unless that is one which frees memory.
    redis.call('DEL', key(2))
    redis.call('SET', key(2), ARGV[5], 'EX', ARGV[6])
    redis.call('SET', key(1), version, 'EX', ARGV[6])
  end
  return now .. struct.pack('<d', tonumber(version)) .. list
end

-- The keys are rankings. Each score is the number of its key, whether it is a ban, an amount and a member.
if name == 'report' then
  for index = 3, #ARGV, 4 do
    local verb = ARGV[index + 1] == 'ban' and 'ZADD' or 'ZINCRBY'
    redis.call(verb, key(tonumber(ARGV[index]) or 0), ARGV[index + 2], ARGV[index + 3])
  end
  for number = 1, #KEYS - skipped do
    redis.call('ZREMRANGEBYRANK', key(number), 0, -RANKING_SIZE - 1)
    local life = COUNTS_LIFE_S
    if string.sub(key(number), -5) == ':bans' then
      life = life + math.max(0, redis.call('ZREVRANGE', key(number), 0, 0, 'WITHSCORES')[2] - time[1])
    end
    redis.call('EXPIRE', key(number), life)
  end
  return now
end

-- The keys are rankings. For each, the reply has a count, and that many amounts with their members.
local parts = { now }
for number = 1, #KEYS - skipped do
  local flat = redis.call('ZREVRANGE', key(number), 0, ARGV[3] - 1, 'WITHSCORES') ---@type string[]
  parts[#parts + 1] = struct.pack('<d', #flat / 2)
  for index = 1, #flat, 2 do
    local member, amount = flat[index], math.min(tonumber(flat[index + 1]) or 0, 2 ^ 53 - 1)
    parts[#parts + 1] = struct.pack('<dd', amount, #member) .. member
  end
end
return table.concat(parts)
