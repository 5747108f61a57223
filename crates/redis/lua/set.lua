-- The meter of sliding logs and of concurrency slots. It is the twin of the core's algorithm/set.rs.

-- The members stand in one flat list, as they are stored, since a table for each would be slow.
-- `total` is the sum of their units once that is known, so that many takes do not each add it up.
---@class Set
---@field is_log boolean
---@field capacity number
---@field members number[]
---@field total number?

-- A member's fields stand this far from its first.
local EXPIRY, HOLDER, UNITS, FIELDS = 0, 1, 2, 3
local NOBODY = 0

local min, max = math.min, math.max
local set = {}

---@type fun(count: number): string
local function doubles(count)
  return '<' .. string.rep('d', count)
end

-- Drops the members that have no units.
---@type fun(meter: Set)
local function compact(meter)
  local members, kept = meter.members, 1
  local length = #members
  for first = 1, length, FIELDS do
    if members[first + UNITS] > 0 then
      members[kept + EXPIRY] = members[first + EXPIRY]
      members[kept + HOLDER] = members[first + HOLDER]
      members[kept + UNITS] = members[first + UNITS]
      kept = kept + FIELDS
    end
  end
  for index = length, kept, -1 do
    members[index] = nil
  end
  meter.total = nil
end

---@type fun(meter: Set, expiry: number, holder: number, units: number)
local function insert(meter, expiry, holder, units)
  if units == 0 then
    return
  end
  meter.total = meter.total and meter.total + units
  local members = meter.members
  local last = #members + 1 - FIELDS
  local is_full = #members >= RUST.MAX_MEMBERS * FIELDS
  if is_full or (members[last + EXPIRY] == expiry and members[last + HOLDER] == holder) then
    members[last + EXPIRY] = max(members[last + EXPIRY], expiry)
    members[last + UNITS] = members[last + UNITS] + units
    return
  end
  -- Members that expire later move up, to keep the order.
  local free = last + FIELDS
  while free > 1 and members[free - FIELDS + EXPIRY] > expiry do
    for field = 0, FIELDS - 1 do
      members[free + field] = members[free - FIELDS + field]
    end
    free = free - FIELDS
  end
  members[free + EXPIRY] = expiry
  members[free + HOLDER] = holder
  members[free + UNITS] = units
end

-- Removes the holder's slots, and returns how many there were.
---@type fun(meter: Set, holder: number): number
local function remove_slots(meter, holder)
  local members, held = meter.members, 0
  for first = 1, #members, FIELDS do
    if members[first + HOLDER] == holder then
      held = members[first + UNITS]
      members[first + UNITS] = 0
    end
  end
  compact(meter)
  return held
end

-- Units past the capacity are a debt, which stays one more period for each capacity that it comes to.
---@type fun(meter: Set, units: number, expiry: number, rule: Rule)
local function log(meter, units, expiry, rule)
  local debt = min(units, max(0, set.spent(meter) + units - meter.capacity))
  insert(meter, expiry, NOBODY, units - debt)
  insert(meter, expiry + math.ceil(debt / meter.capacity) * rule.period, NOBODY, debt)
end

---@type fun(stored: string, offset: number, kind: number): Set, number
function set.read(stored, offset, kind)
  local capacity, size, first = struct.unpack('<dd', stored, offset)
  local members = { struct.unpack(doubles(size * FIELDS), stored, first) }
  local after = table.remove(members)
  return { is_log = kind == KIND.Log, capacity = capacity, members = members }, after
end

---@type fun(meter: Set): string
function set.pack(meter)
  local length = #meter.members
  return struct.pack(doubles(2 + length), meter.capacity, length / FIELDS, unpack(meter.members))
end

-- Brings the meter to this time and under this rule. With no meter, it returns a fresh one.
---@type fun(meter: Set?, rule: Rule, now: number): Set
function set.advance(meter, rule, now)
  if not meter then
    return { is_log = rule.kind == KIND.Log, capacity = rule.capacity, members = {}, total = 0 }
  end
  local members, first = meter.members, 1
  while members[first] and members[first + EXPIRY] <= now do
    members[first + UNITS] = 0
    first = first + FIELDS
  end
  if first > 1 then
    compact(meter)
  end
  meter.capacity = rule.capacity
  return meter
end

---@type fun(meter: Set): number
function set.spent(meter)
  if not meter.total then
    local members, total = meter.members, 0
    for index = 1 + UNITS, #members, FIELDS do
      total = total + members[index]
    end
    meter.total = total
  end
  return meter.total
end

---@type fun(meter: Set, units: number, rule: Rule, now: number)
function set.add(meter, units, rule, now)
  if meter.is_log then
    log(meter, units, now + rule.period, rule)
  else
    insert(meter, now + rule.period, rule.holder, remove_slots(meter, rule.holder) + units)
  end
end

---@type fun(meter: Set, units: number, holder: number, rule: Rule, now: number)
function set.set_slots(meter, units, holder, rule, now)
  remove_slots(meter, holder)
  insert(meter, now + rule.period, holder, units)
end

-- A holder gives slots back by stating its new total, so only a log takes refunds.
---@type fun(meter: Set, units: number, expiry: number)
function set.refund(meter, units, expiry)
  if not meter.is_log then
    return
  end
  local members = meter.members
  for first = 1, #members, FIELDS do
    if members[first + EXPIRY] == expiry then
      local returned = min(units, members[first + UNITS])
      members[first + UNITS] = members[first + UNITS] - returned
      units = units - returned
    end
  end
  compact(meter)
end

set.return_lease = set.refund

---@type fun(meter: Set, units: number, expiry: number, room: number, rule: Rule, now: number)
function set.backdate(meter, units, expiry, room, rule, now)
  if meter.is_log and expiry > now then
    log(meter, min(units, room), min(expiry, now + rule.period), rule)
  end
end

---@type fun(meter: Set): number
function set.expiry(meter)
  local members = meter.members
  return members[#members + 1 - FIELDS + EXPIRY] or 0
end

return set
