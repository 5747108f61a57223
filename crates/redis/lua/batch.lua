-- Carries out a batch of steps on counters, atomically and on Redis's clock.
--
-- KEYS are the counters, perhaps after one key that only leads the command to its server.
-- ARGV[1] is doubles: the deadline, the holder and the number of counters. Then each counter has its
-- kind, its number of steps, and the ten numbers of each step that `change` names below.
--
-- For each counter the script returns an error, or else the time and the node's number as doubles,
-- followed by the counter as it was before its steps. The worker works out every outcome from that.
-- After the deadline it returns only the time and RUST.NO_NODE. All times are in microseconds.
--
-- Before the script is sent, crates/redis/src/scripts.rs puts a file in the place of each `require`,
-- and a number in the place of each name in RUST, STEP and KIND.
local input = ARGV[1]
local deadline, holder, counter_count, offset = struct.unpack('<ddd', input)
local time = redis.call('TIME')
local now = time[1] * RUST.SECOND + time[2] ---@type number
if now > deadline then
  return struct.pack('<dd', now, RUST.NO_NODE)
end

local counter = require('counter')

-- A module is loaded only when a counter needs it, since that takes time in every call.
local bucket, window, set ---@type table?, table?, table?

---@type fun(kind: number): table
local function meters_of(kind)
  if kind == KIND.Bucket then
    bucket = bucket or require('bucket')
    return bucket
  elseif kind == KIND.FixedWindow or kind == KIND.SlidingWindow then
    window = window or require('window')
    return window
  elseif kind == KIND.Log or kind == KIND.Slots then
    set = set or require('set')
    return set
  end
  error('the script has no module for this kind of meter')
end

-- A full Redis refuses a script's write only while the script has written nothing. So the first SET
-- shows whether there is room, and if there is none its error is kept, to be given for every new key.
local has_tried_write = false
local out_of_memory = nil ---@type {err: string}?

-- A counter that Redis has already is written even when Redis is full.
---@type fun(key: string, value: string, life_ms: number, is_new: boolean)
local function write(key, value, life_ms, is_new)
  local life = string.format('%d', life_ms)
  if not out_of_memory then
    local failure = redis.pcall('SET', key, value, 'PX', life)
    if failure.err and not string.find(failure.err, 'OOM ', 1, true) then
      error(failure)
    end
    has_tried_write = true
    if not failure.err then
      return
    end
    out_of_memory = failure
  end
  if is_new then
    error(out_of_memory)
  end
  -- This is a write that needs no memory, after which Redis lets the SET through.
  redis.call('EXPIRE', key, string.format('%d', life_ms / 1000 + 1))
  redis.call('SET', key, value, 'PX', life)
end

-- Redis expires keys by the time at which the script began, which may be a little behind.
local EXTRA_LIFE_MS = 1000

-- One table serves for the rule of every step.
local rule = { ---@type Rule
  kind = 0, holder = holder, count = 0, period = 0, capacity = 0, ceiling = 0, ban = 0,
  window_start = 0, window_length = 0,
}

-- Carries out the steps between these offsets of the input, and returns what was stored before.
---@type fun(key: string, kind: number, first: number, last: number): string
local function change(key, kind, first, last)
  local before = redis.call('GET', key) or ''
  local state = counter.read(before, kind, meters_of(kind))
  rule.kind = kind
  for step_offset = first, last, RUST.STEP_BYTES do
    local step, units, argument
    step, units, argument, rule.count, rule.period, rule.capacity, rule.ceiling, rule.ban,
      rule.window_start, rule.window_length = struct.unpack('<dddddddddd', input, step_offset)
    counter.apply(state, step, units, argument, rule, now)
  end

  local life = counter.expiry(state) - now
  if life > 0 then
    local after = counter.pack(state, kind)
    if after ~= before then
      write(key, after, life / 1000 + EXTRA_LIFE_MS, before == '')
    end
  elseif before ~= '' then
    -- As the script's first write, DEL would let new keys into a full Redis.
    if not has_tried_write then
      write(key, before, EXTRA_LIFE_MS, false)
    end
    redis.call('DEL', key)
  end
  return before
end

-- A command with one key goes to a Cluster, and the worker learns from this which keys share a shard.
local node = RUST.ONLY_NODE
if #KEYS == 1 then
  local id = redis.pcall('CLUSTER', 'MYID')
  if type(id) == 'string' then
    node = RUST.ONLY_NODE + 1 + (tonumber(string.sub(id, 1, 8), 16) or 0)
  end
end

local head = struct.pack('<dd', now, node)
local replies = {}
for index = 1, counter_count do
  local kind, step_count, first = struct.unpack('<dd', input, offset)
  offset = first + RUST.STEP_BYTES * step_count
  -- A counter is written last, so one that fails is unchanged, and the others go on.
  ---@type boolean, string|{err: string}
  local is_done, result = pcall(change, KEYS[#KEYS - counter_count + index], kind, first, offset - 1)
  if is_done then
    replies[index] = head .. result
  else
    replies[index] = { err = 'UNCHANGED ' .. (result.err or result) }
  end
end
return replies
