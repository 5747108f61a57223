-- Carries out steps on counters, atomically and on Redis's clock: the twin of src/algorithm.
-- KEYS: the counters, perhaps after one key that only leads Envoy to the server.
-- ARGV[1]: doubles; deadline, holder and how many counters, then for each its kind, how many steps, and ten a step.
-- Returns for each counter an error, or the time and the node's number, as doubles, and the counter before its steps.
-- The filter works out every verdict from that. After the deadline it returns just the time and a 0.
-- Times are in microseconds.
local input, struct, call = ARGV[1], struct, redis.call
local deadline, holder, counters, offset = struct.unpack('<ddd', input)
local time = call('TIME')
local now = time[1] * 1e6 + time[2] ---@type number
if now > deadline then return struct.pack('<dd', now, 0) end

local min, max, floor, ceil = math.min, math.max, math.floor, math.ceil
-- The rule of the step in hand. `edge` and `length` are those of one window.
---@type number, number, number, number, number, number, number
local count, period, capacity, ceiling, ban, edge, length

-- Divides a * b + c by d exactly, even past 2^53.
---@type fun(a: number, b: number, c: number, d: number): number, number
local function divide(a, b, c, d)
  local total = a * b + c
  if total < 2 ^ 52 then
    local whole = floor(total / d)
    return whole, total - whole * d
  end
  local rest, a_rest = math.fmod(c, d), math.fmod(a, d)
  local whole, a_whole = (c - rest) / d, (a - a_rest) / d
  while b > 0 do
    if b % 2 == 1 then whole, rest, b = whole + a_whole, rest + a_rest, b - 1 end
    if rest >= d then whole, rest = whole + 1, rest - d end
    a_whole, a_rest, b = a_whole * 2, a_rest * 2, b / 2
    if a_rest >= d then a_whole, a_rest = a_whole + 1, a_rest - d end
  end
  return whole, rest
end

-- A meter is the list of its stored numbers. These are the functions for the kind in hand.
---@type number?
local kind
---@type fun(): number[]
local new
---@type fun(m: number[])
local advance
---@type (fun(m: number[]): number), (fun(m: number[]): number)
local spent, expiry
---@type fun(m: number[], units: number)
local add
---@type fun(m: number[], units: number, mark: number)
local refund
---@type fun(m: number[], units: number, mark: number, room: number)
local backdate
---@type fun(m: number[], owner: number, total: number?, more: number)
local hold

-- Puts the capacity m[at] and its hidden units m[at + 1] under the rule; returns what stays spent.
---@type fun(m: number[], at: number, units: number): number
local function resize(m, at, units)
  local visible = min(units, capacity + max(0, units - m[at]))
  if capacity >= m[at] then visible = units + min(capacity - m[at], m[at + 1]) end
  m[at], m[at + 1] = capacity, min(units + m[at + 1] - visible, 1e12)
  return min(visible, ceiling)
end

-- A bucket: full at, rest, count, period, since, capacity, hidden.
local function use_bucket()
  -- Its level is whole units, less the part of the last that has refilled, in periodths.
  ---@type fun(m: number[]): number, number
  local function level(m)
    if m[1] < now then return 0, 0 end
    local units, part = divide(m[1] - now, m[3], m[2], m[4])
    if part == 0 then return units, 0 end
    return units + 1, m[4] - part
  end
  ---@type fun(m: number[], units: number, refilled: number)
  local function set_level(m, units, refilled)
    local left, rest = 0, 0
    if units > 0 then left, rest = divide(units - 1, m[4], m[4] - refilled, m[3]) end
    m[1], m[2] = now + left, rest
  end
  function new() return { now, 0, count, period, time[1] * 1e6, capacity, 0 } end
  function advance(m)
    if m[1] < now or m[1] == now and m[2] == 0 then
      m[1], m[2], m[3], m[4], m[5], m[6], m[7] = unpack(new())
    elseif m[3] ~= count or m[4] ~= period or m[6] ~= capacity then
      local units, refilled = level(m)
      refilled = divide(refilled, period, 0, m[4])
      m[3], m[4] = count, period
      set_level(m, resize(m, 6, units), refilled)
    end
  end
  function spent(m) return (level(m)) end
  function add(m, units)
    local longer, rest = divide(units, m[4], m[2], m[3])
    m[1], m[2] = m[1] + longer, rest
  end
  function refund(m, units, mark)
    local before, refilled = level(m)
    if mark >= m[5] then set_level(m, before - units, refilled) end
  end
  function backdate(m, units, mark, room)
    add(m, min(room, max(0, units - divide(max(0, now - mark), count, 0, period))))
  end
  function expiry(m) return m[1] + min(m[2], 1) end
end

-- A window, fixed or sliding: end, length, current, previous, capacity, hidden.
local function use_window()
  function new() return { edge + (floor((now - edge) / length) + 1) * length, period, 0, 0, capacity, 0 } end
  function advance(m)
    if now >= m[1] then
      local ending = new()[1]
      local last = max(0, m[3] - (floor((ending - m[1]) / m[2] + 0.5) - 1) * m[5])
      local previous = min(last, m[5])
      m[1], m[3], m[4], m[6] = ending, last - previous, kind == 3 and previous or 0, 0
    end
    if m[5] ~= capacity then m[3] = resize(m, 5, m[3]) end
  end
  function spent(m) return m[3] + divide(min(m[4], m[5]), min(m[1] - now, m[2]), m[2] - 1, m[2]) end
  function add(m, units) m[3] = m[3] + units end
  function refund(m, units, mark)
    if mark == m[1] then m[3] = max(0, m[3] - units) end
    if mark + m[2] == m[1] then m[4] = max(0, m[4] - units) end
  end
  function backdate(m, units, mark, room)
    if mark >= m[1] then add(m, min(units, room)) end
    if kind == 3 and mark + m[2] == m[1] then m[4] = min(m[4] + units, m[5]) end
  end
  function expiry(m)
    if m[3] == 0 and m[4] == 0 then return 0 end
    local to_repay = ceil(m[3] / m[5])
    return m[1] + max(0, to_repay + kind - 3) * m[2] + (to_repay > 1 and floor(m[2] / 8) or 0)
  end
end

-- A set, for a log or slots: capacity, size, then until, holder and units of each member.
-- The sum of the units is kept at index 0, which is not stored, so that many takes do not each add it up.
local function use_set()
  -- Drops the members that have no units.
  ---@type fun(m: number[])
  local function compact(m)
    local last, kept = #m, 2
    for at = 3, last, 3 do
      if m[at + 2] > 0 then m[kept + 1], m[kept + 2], m[kept + 3], kept = m[at], m[at + 1], m[at + 2], kept + 3 end
    end
    for at = last, kept + 1, -1 do m[at] = nil end
    m[0], m[2] = nil, (kept - 2) / 3
  end
  ---@type fun(m: number[], ending: number, owner: number, units: number)
  local function insert(m, ending, owner, units)
    local at = #m - 2
    if units == 0 then return end
    m[0] = m[0] and m[0] + units
    if m[2] >= 2000 or m[2] > 0 and m[at] == ending and m[at + 1] == owner then
      m[at], m[at + 2] = max(m[at], ending), m[at + 2] + units
      return
    end
    while at > 0 and m[at] > ending do
      m[at + 3], m[at + 4], m[at + 5], at = m[at], m[at + 1], m[at + 2], at - 3
    end
    m[at + 3], m[at + 4], m[at + 5], m[2] = ending, owner, units, m[2] + 1
  end
  function new() return { capacity, 0 } end
  function advance(m)
    local at = 3
    while m[at] and m[at] <= now do m[at + 2], at = 0, at + 3 end
    if at > 3 then compact(m) end
    m[1] = capacity
  end
  function spent(m)
    if not m[0] then
      local units = 0
      for at = 5, #m, 3 do units = units + m[at] end
      m[0] = units
    end
    return m[0]
  end
  function hold(m, owner, total, more)
    local held = 0
    for at = 4, #m, 3 do
      if m[at] == owner then held, m[at + 1] = m[at + 1], 0 end
    end
    compact(m)
    insert(m, now + period, owner, (total or held) + more)
  end
  ---@type fun(m: number[], units: number, ending: number)
  local function log(m, units, ending)
    local debt = min(units, max(0, spent(m) + units - m[1]))
    insert(m, ending, 0, units - debt)
    insert(m, ending + ceil(debt / m[1]) * period, 0, debt)
  end
  function add(m, units)
    if kind == 5 then hold(m, holder, nil, units) else log(m, units, now + period) end
  end
  function backdate(m, units, mark, room)
    if kind == 4 and mark > now then log(m, min(units, room), min(mark, now + period)) end
  end
  function refund(m, units, mark)
    if kind == 5 then return end
    for at = 3, #m, 3 do
      local returned = m[at] == mark and min(units, m[at + 2]) or 0
      m[at + 2], units = m[at + 2] - returned, units - returned
    end
    compact(m)
  end
  function expiry(m) return m[2] > 0 and m[#m - 2] or 0 end
end

-- The format of a meter with this many numbers.
local formats = { [6] = '<dddddd', [7] = '<ddddddd' } ---@type table<number, string>
---@type fun(size: number): string
local function doubles(size) return formats[size] or ('<' .. string.rep('d', size)) end

---@type fun(stored: string, at: number): number[], number
local function read(stored, at)
  local size = kind == 1 and 7 or kind <= 3 and 6 or 2 + 3 * struct.unpack('<d', stored, at + 8)
  local m = { struct.unpack(doubles(size), stored, at) }
  return m, table.remove(m)
end

---@type fun(m: number[]): string
local function pack(m) return struct.pack(doubles(#m), unpack(m)) end

-- A full Redis refuses a script's write only while the script has written nothing. So the first SET shows whether
-- there is room, and if there is none its error is kept, to be given for every new key.
---@type boolean, {err: string}?
local has_tried_write, out_of_memory = false, nil

-- Sets the key for this many milliseconds. A counter that Redis has already is written even when Redis is full.
---@type fun(key: string, value: string, life_ms: number, is_new: boolean)
local function write(key, value, life_ms, is_new)
  local life = string.format('%d', life_ms)
  if not out_of_memory then
    local failure = redis.pcall('SET', key, value, 'PX', life)
    has_tried_write = has_tried_write or not failure.err
    if not failure.err then return end
    if not string.find(failure.err, 'OOM ', 1, true) then error(failure) end
    has_tried_write, out_of_memory = true, failure
  end
  if is_new then error(out_of_memory) end
  -- This is a write that needs no memory, after which Redis lets the SET through.
  call('EXPIRE', key, string.format('%d', life_ms / 1000 + 1))
  call('SET', key, value, 'PX', life)
end

-- Carries out the steps between these offsets of the input, and returns what was stored before.
-- Stored: a version byte, then doubles: kind, meter, end of the ban, 0 or 1, and for 1 the strikes' meter.
---@type fun(key: string, first: number, last: number): string
local function change(key, first, last)
  local before = call('GET', key) or ''
  ---@type number[], number[]?
  local meter, strikes
  local banned_until = 0
  if before ~= '' then
    local version, stored_kind, at = struct.unpack('<Bd', before)
    if version ~= 1 or stored_kind ~= kind then error('the key holds something other than this counter') end
    local struck
    meter, at = read(before, at)
    banned_until, struck, at = struct.unpack('<dd', before, at)
    if struck == 1 then strikes = read(before, at) end
  end

  for at = first, last, 80 do
    local step, units, extra
    step, units, extra, count, period, capacity, ceiling, ban, edge, length = struct.unpack('<dddddddddd', input, at)
    meter = meter or new()
    advance(meter)
    banned_until = min(banned_until, now + ban)
    if banned_until <= now then banned_until = 0 end
    if strikes and expiry(strikes) <= now then strikes = nil end

    local new_ban = 0
    if step <= 1 then -- take, if it fits under `extra`; 0 bans on a refusal
      if banned_until == 0 and spent(meter) + units <= extra then
        add(meter, units)
      elseif step == 0 then
        new_ban = ban
      end
    elseif step == 2 then -- lease
      add(meter, banned_until == 0 and min(units, floor(max(0, capacity - spent(meter)) / 10)) or 0)
    elseif step <= 4 then -- refund; 4 returns a lease, less what a bucket has refilled past the grace
      if step == 4 and kind == 1 then units = max(0, units - divide(max(0, now - extra - 150000), count, 0, period)) end
      refund(meter, units, extra)
    elseif step <= 6 then -- overdraw, or record what fits; with a mark in `extra`, as of that time
      local room = max(0, (step == 5 and ceiling or capacity) - spent(meter))
      if extra > 0 then backdate(meter, units, extra, room) else add(meter, min(units, room)) end
    elseif step == 7 then -- strike
      strikes = strikes or new()
      advance(strikes)
      add(strikes, min(units, max(0, capacity - spent(strikes))))
      if spent(strikes) + extra > capacity then new_ban = ban end
    elseif step == 8 then -- ban
      new_ban = units
    elseif kind == 5 then -- hold
      hold(meter, extra, units, 0)
    end
    if new_ban > 0 and banned_until == 0 then banned_until = now + new_ban end
  end

  local life = max(expiry(meter), banned_until, strikes and expiry(strikes) or 0) - now
  if life > 0 then
    local after = struct.pack('<Bd', 1, kind) .. pack(meter) .. struct.pack('<dd', banned_until, strikes and 1 or 0)
    if strikes then after = after .. pack(strikes) end
    -- Redis expires keys by the time at which the script began, which may be a little behind.
    if after ~= before then write(key, after, life / 1000 + 1000, before == '') end
  elseif before ~= '' then
    -- As the script's first write, DEL would let new keys into a full Redis.
    if not has_tried_write then write(key, before, 1000, false) end
    call('DEL', key)
  end
  return before
end

-- A command with one key goes to a Cluster, where the filter learns from this number which keys share a shard.
local node = 1
if #KEYS == 1 then
  local id = redis.pcall('CLUSTER', 'MYID')
  if type(id) == 'string' then node = 2 + (tonumber(string.sub(id, 1, 8), 16) or 0) end
end

local done, replies = struct.pack('<dd', now, node), {}
for index = 1, counters do
  local its_kind, steps, first = struct.unpack('<dd', input, offset)
  if its_kind ~= kind then
    local use = its_kind == 1 and use_bucket or its_kind <= 3 and use_window or use_set
    kind = its_kind
    use()
  end
  offset = first + 80 * steps
  -- A counter is written last, so one that fails is unchanged, and the others go on.
  ---@type boolean, string|{err: string}
  local ok, result = pcall(change, KEYS[#KEYS - counters + index], first, offset - 1)
  replies[index] = ok and done .. result or { err = 'UNCHANGED ' .. (result.err or result) }
end
return replies
