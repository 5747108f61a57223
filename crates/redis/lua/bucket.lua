-- The meter of token and leaky buckets. It is the twin of the core's algorithm/bucket.rs.

---@class Bucket
---@field full_at number
---@field remainder number
---@field count number
---@field period number
---@field last_full number
---@field capacity number
---@field hidden number

local arithmetic = require('arithmetic')
local divide = arithmetic.divide
local bucket = {}

-- Returns the spent units, rounded up, and how much of the last one has refilled, in periodths.
---@type fun(meter: Bucket, now: number): number, number
local function level(meter, now)
  if meter.full_at < now then
    return 0, 0
  end
  local units, part = divide(meter.full_at - now, meter.count, meter.remainder, meter.period)
  if part == 0 then
    return units, 0
  end
  return units + 1, meter.period - part
end

---@type fun(meter: Bucket, units: number, refilled: number, now: number)
local function set_level(meter, units, refilled, now)
  local left, remainder = 0, 0
  if units > 0 then
    left, remainder = divide(units - 1, meter.period, meter.period - refilled, meter.count)
  end
  meter.full_at, meter.remainder = now + left, remainder
end

-- Returns the whole units that have refilled since this time.
---@type fun(time: number, rule: Rule, now: number): number
local function refill_since(time, rule, now)
  return (divide(math.max(0, now - time), rule.count, 0, rule.period))
end

---@type fun(stored: string, offset: number): Bucket, number
function bucket.read(stored, offset)
  local full_at, remainder, count, period, last_full, capacity, hidden, after =
    struct.unpack('<ddddddd', stored, offset)
  return {
    full_at = full_at, remainder = remainder, count = count, period = period,
    last_full = last_full, capacity = capacity, hidden = hidden,
  }, after
end

---@type fun(meter: Bucket): string
function bucket.pack(meter)
  return struct.pack('<ddddddd', meter.full_at, meter.remainder, meter.count, meter.period,
    meter.last_full, meter.capacity, meter.hidden)
end

-- Brings the meter to this time and under this rule. With no meter, it returns a fresh one.
---@type fun(meter: Bucket?, rule: Rule, now: number): Bucket
function bucket.advance(meter, rule, now)
  if not meter or meter.full_at < now or (meter.full_at == now and meter.remainder == 0) then
    return {
      full_at = now, remainder = 0, count = rule.count, period = rule.period,
      last_full = now - now % RUST.SECOND, capacity = rule.capacity, hidden = 0,
    }
  end
  if meter.count ~= rule.count or meter.period ~= rule.period or meter.capacity ~= rule.capacity then
    local units, refilled = level(meter, now)
    refilled = divide(refilled, rule.period, 0, meter.period)
    meter.count, meter.period = rule.count, rule.period
    set_level(meter, arithmetic.resize(meter, units, rule), refilled, now)
  end
  return meter
end

bucket.spent = level

---@type fun(meter: Bucket, units: number)
function bucket.add(meter, units)
  local longer, remainder = divide(units, meter.period, meter.remainder, meter.count)
  meter.full_at, meter.remainder = meter.full_at + longer, remainder
end

---@type fun(meter: Bucket, units: number, charged_at: number, now: number)
function bucket.refund(meter, units, charged_at, now)
  if charged_at >= meter.last_full then
    local spent, refilled = level(meter, now)
    set_level(meter, spent - units, refilled, now)
  end
end

-- What has refilled since the lease's grace ended is kept back, so that no unit is granted twice.
---@type fun(meter: Bucket, units: number, charged_at: number, now: number, rule: Rule)
function bucket.return_lease(meter, units, charged_at, now, rule)
  local refilled = refill_since(charged_at + RUST.LEASE_RETURN_GRACE, rule, now)
  bucket.refund(meter, math.max(0, units - refilled), charged_at, now)
end

---@type fun(meter: Bucket, units: number, charged_at: number, room: number, rule: Rule, now: number)
function bucket.backdate(meter, units, charged_at, room, rule, now)
  local left = math.max(0, units - refill_since(charged_at, rule, now))
  bucket.add(meter, math.min(left, room))
end

---@type fun(meter: Bucket): number
function bucket.expiry(meter)
  return meter.remainder > 0 and meter.full_at + 1 or meter.full_at
end

return bucket
