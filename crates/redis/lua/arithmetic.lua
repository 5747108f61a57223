-- The arithmetic that buckets and windows share. Every number is a whole one.
local arithmetic = {}

local floor, fmod = math.floor, math.fmod

-- Returns the quotient and the remainder of a * b + c divided by d. They are exact even where the
-- product is too large for a double.
---@type fun(a: number, b: number, c: number, d: number): number, number
function arithmetic.divide(a, b, c, d)
  local total = a * b + c
  if total < 2 ^ 52 then
    local quotient = floor(total / d)
    return quotient, total - quotient * d
  end
  -- This multiplies by doubling and adding, and keeps each term as a quotient and a remainder.
  local remainder, a_remainder = fmod(c, d), fmod(a, d)
  local quotient, a_quotient = (c - remainder) / d, (a - a_remainder) / d
  while b > 0 do
    if b % 2 == 1 then
      quotient, remainder, b = quotient + a_quotient, remainder + a_remainder, b - 1
    end
    if remainder >= d then
      quotient, remainder = quotient + 1, remainder - d
    end
    a_quotient, a_remainder, b = a_quotient * 2, a_remainder * 2, b / 2
    if a_remainder >= d then
      a_quotient, a_remainder = a_quotient + 1, a_remainder - d
    end
  end
  return quotient, remainder
end

-- Gives a meter the rule's capacity, and returns what counts as spent under it. It is the twin of
-- `Capacity::resize`.
---@type fun(meter: Bucket|Window, spent: number, rule: Rule): number
function arithmetic.resize(meter, spent, rule)
  local visible
  if rule.capacity >= meter.capacity then
    visible = spent + math.min(meter.hidden, rule.capacity - meter.capacity)
  else
    visible = math.min(spent, rule.capacity + math.max(0, spent - meter.capacity))
  end
  meter.hidden = math.min(spent + meter.hidden - visible, RUST.MAX_UNITS)
  meter.capacity = rule.capacity
  return math.min(visible, rule.ceiling)
end

return arithmetic
