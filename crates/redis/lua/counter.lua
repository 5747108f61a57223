-- A counter, and the steps that change it. It is the twin of the core's algorithm/counter.rs.

-- A rule has the numbers that come with one step, the counter's kind, and the worker that sent it.
-- `window_start` and `window_length` are those of some window near the present, and `ban` is 0 for none.
---@class Rule
---@field kind number
---@field holder number
---@field count number
---@field period number
---@field capacity number
---@field ceiling number
---@field ban number
---@field window_start number
---@field window_length number

-- A module for a family of meters has the functions read, pack, advance, spent, add, refund, backdate
-- and expiry. One whose units can be leased adds return_lease, and one with slots adds set_slots.
-- window.lua is the shortest.

-- `meters` is the module for its kind of meter, and `banned_until` is 0 for no ban.
---@class Counter
---@field meters table
---@field meter table?
---@field banned_until number
---@field strikes table?

local min, max = math.min, math.max
local counter = {}

-- A counter is stored as a version byte and then doubles: its kind, its meter, the end of its ban,
-- and then 0, or 1 and the meter of its strikes. An empty string stands for a fresh one.
---@type fun(stored: string, kind: number, meters: table): Counter
function counter.read(stored, kind, meters)
  if stored == '' then
    return { meters = meters, meter = nil, banned_until = 0 }
  end
  local version, stored_kind, offset = struct.unpack('<Bd', stored)
  if version ~= RUST.FORMAT_VERSION or stored_kind ~= kind then
    error('the key holds something other than this counter')
  end
  local meter, after_meter = meters.read(stored, offset, kind)
  local banned_until, has_strikes, after_ban = struct.unpack('<dd', stored, after_meter)
  local strikes = has_strikes == 1 and meters.read(stored, after_ban, kind) or nil
  return { meters = meters, meter = meter, banned_until = banned_until, strikes = strikes }
end

---@type fun(self: Counter, kind: number): string
function counter.pack(self, kind)
  local pack, strikes = self.meters.pack, self.strikes
  return struct.pack('<Bdc0ddc0', RUST.FORMAT_VERSION, kind, pack(self.meter),
    self.banned_until, strikes and 1 or 0, strikes and pack(strikes) or '')
end

-- From this time on, the counter equals a fresh one.
---@type fun(self: Counter): number
function counter.expiry(self)
  local expiry = self.meters.expiry
  return max(expiry(self.meter), self.banned_until, self.strikes and expiry(self.strikes) or 0)
end

---@type fun(self: Counter, duration: number, now: number)
local function ban(self, duration, now)
  if duration > 0 and self.banned_until == 0 then
    self.banned_until = now + duration
  end
end

-- Carries out one step. The meaning of `argument` depends on the step, as in `Step::to_numbers`.
---@type fun(self: Counter, step: number, units: number, argument: number, rule: Rule, now: number)
function counter.apply(self, step, units, argument, rule, now)
  local meters = self.meters
  local meter = meters.advance(self.meter, rule, now)
  self.meter = meter
  if self.banned_until > 0 then
    local banned_until = min(self.banned_until, now + rule.ban)
    self.banned_until = banned_until > now and banned_until or 0
  end
  if self.strikes and meters.expiry(self.strikes) <= now then
    self.strikes = nil
  end
  local is_banned = self.banned_until > 0

  if step == STEP.Take or step == STEP.TakeOrBan then
    local most_spent = argument
    if not is_banned and meters.spent(meter, now) + units <= most_spent then
      meters.add(meter, units, rule, now)
    elseif step == STEP.TakeOrBan then
      ban(self, rule.ban, now)
    end
  elseif step == STEP.Lease then
    local left = is_banned and 0 or max(0, rule.capacity - meters.spent(meter, now))
    meters.add(meter, min(units, math.floor(left / RUST.LEASE_PARTS)), rule, now)
  elseif step == STEP.Refund then
    meters.refund(meter, units, argument, now)
  elseif step == STEP.ReturnLease then
    meters.return_lease(meter, units, argument, now, rule)
  elseif step == STEP.Overdraw or step == STEP.Record then
    local bound = step == STEP.Overdraw and rule.ceiling or rule.capacity
    local room, charge = max(0, bound - meters.spent(meter, now)), argument
    if charge > 0 then
      meters.backdate(meter, units, charge, room, rule, now)
    else
      meters.add(meter, min(units, room), rule, now)
    end
  elseif step == STEP.Strike then
    local strikes, cost = meters.advance(self.strikes, rule, now), argument
    meters.add(strikes, min(units, max(0, rule.capacity - meters.spent(strikes, now))), rule, now)
    self.strikes = strikes
    if meters.spent(strikes, now) + cost > rule.capacity then
      ban(self, rule.ban, now)
    end
  elseif step == STEP.Ban then
    ban(self, units, now)
  elseif step == STEP.SetSlots and rule.kind == KIND.Slots then
    meters.set_slots(meter, units, argument, rule, now)
  end
end

return counter
