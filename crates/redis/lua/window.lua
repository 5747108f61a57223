-- The meter of fixed windows and sliding counters. It is the twin of the core's algorithm/window.rs.

---@class Window
---@field is_sliding boolean
---@field ends_at number
---@field length number
---@field current number
---@field previous number
---@field capacity number
---@field hidden number

local arithmetic = require('arithmetic')
local min, max, floor = math.min, math.max, math.floor
local window = {}

---@type fun(rule: Rule, now: number): number
local function window_end(rule, now)
  local windows = floor((now - rule.window_start) / rule.window_length) + 1
  return rule.window_start + windows * rule.window_length
end

---@type fun(stored: string, offset: number, kind: number): Window, number
function window.read(stored, offset, kind)
  local ends_at, length, current, previous, capacity, hidden, after =
    struct.unpack('<dddddd', stored, offset)
  return {
    is_sliding = kind == KIND.SlidingWindow, ends_at = ends_at, length = length,
    current = current, previous = previous, capacity = capacity, hidden = hidden,
  }, after
end

---@type fun(meter: Window): string
function window.pack(meter)
  return struct.pack('<dddddd', meter.ends_at, meter.length, meter.current, meter.previous,
    meter.capacity, meter.hidden)
end

-- Brings the meter to this time and under this rule. With no meter, it returns a fresh one.
---@type fun(meter: Window?, rule: Rule, now: number): Window
function window.advance(meter, rule, now)
  if not meter then
    return {
      is_sliding = rule.kind == KIND.SlidingWindow, ends_at = window_end(rule, now),
      length = rule.period, current = 0, previous = 0, capacity = rule.capacity, hidden = 0,
    }
  end
  if now >= meter.ends_at then
    local ends_at = window_end(rule, now)
    -- This rounds to the nearest, because months differ in length.
    local windows = floor((ends_at - meter.ends_at) / meter.length + 0.5)
    -- Each window repays one capacity of any debt.
    local unpaid = max(0, meter.current - (windows - 1) * meter.capacity)
    local previous = min(unpaid, meter.capacity)
    meter.ends_at, meter.current, meter.hidden = ends_at, unpaid - previous, 0
    meter.previous = meter.is_sliding and previous or 0
  end
  if meter.capacity ~= rule.capacity then
    meter.current = arithmetic.resize(meter, meter.current, rule)
  end
  return meter
end

---@type fun(meter: Window, now: number): number
function window.spent(meter, now)
  if meter.previous == 0 then
    return meter.current
  end
  local previous = min(meter.previous, meter.capacity)
  local in_view = min(meter.ends_at - now, meter.length)
  -- Adding one less than the divisor rounds up.
  return meter.current + arithmetic.divide(previous, in_view, meter.length - 1, meter.length)
end

---@type fun(meter: Window, units: number)
function window.add(meter, units)
  meter.current = meter.current + units
end

---@type fun(meter: Window, units: number, charged_end: number)
function window.refund(meter, units, charged_end)
  if charged_end == meter.ends_at then
    meter.current = max(0, meter.current - units)
  elseif charged_end + meter.length == meter.ends_at then
    meter.previous = max(0, meter.previous - units)
  end
end

window.return_lease = window.refund

---@type fun(meter: Window, units: number, charged_end: number, room: number)
function window.backdate(meter, units, charged_end, room)
  if charged_end >= meter.ends_at then
    window.add(meter, min(units, room))
  elseif meter.is_sliding and charged_end + meter.length == meter.ends_at then
    meter.previous = min(meter.previous + units, meter.capacity)
  end
end

---@type fun(meter: Window): number
function window.expiry(meter)
  if meter.current == 0 and meter.previous == 0 then
    return 0
  end
  local windows_to_repay = math.ceil(meter.current / meter.capacity)
  local later_windows = max(0, windows_to_repay + (meter.is_sliding and 1 or 0) - 1)
  local margin = windows_to_repay > 1 and floor(meter.length / RUST.DEBT_MARGIN_PARTS) or 0
  return meter.ends_at + later_windows * meter.length + margin
end

return window
