-- Takes one replica's report on one tenant's budget, and judges the call that it wants to make.
-- KEYS: every replica's holds; how much of this one's spend has been counted; then the spend in
-- each of the report's windows. An amount is a pair, in the order of UNITS.
-- Gives a verdict, and with 'spent' which limit it is and what has been spent against it.
local UNITS, MONTH = { 'tokens', 'nano_usd' }, 31 * 86400
local report = cjson.decode(ARGV[1])
local holds, counted = KEYS[1], KEYS[2]
local now = tonumber(redis.call('TIME')[1])

local function sum(a, b)
  return { a[1] + b[1], a[2] + b[2] }
end

local function read(key)
  local found = redis.call('HMGET', key, unpack(UNITS))
  return { tonumber(found[1]) or 0, tonumber(found[2]) or 0 }
end

local function reaches(amount, limit)
  return amount[1] >= limit[1] or amount[2] >= limit[2]
end

-- The report gives a running total, so one that is sent twice adds nothing.
local before = read(counted)
for unit, name in ipairs(UNITS) do
  local more = report.total[unit] - math.max(before[unit], report.recorded[unit])
  if more > 0 then
    for at, window in ipairs(report.windows) do
      redis.call('HINCRBYFLOAT', KEYS[2 + at], name, more)
      if window.ends then
        redis.call('EXPIREAT', KEYS[2 + at], window.ends)
      end
    end
    redis.call('HSET', counted, name, report.total[unit])
    redis.call('EXPIRE', counted, MONTH)
  end
end

local held = report.held

local function judge(wanted)
  local under_way, lapsed = held.most, {}
  local all = redis.call('HGETALL', holds)
  for at = 1, #all, 2 do
    if all[at] ~= report.replica then
      local other = cjson.decode(all[at + 1])
      if other.lapses > now then
        under_way = sum(under_way, other.most)
      else
        lapsed[#lapsed + 1] = other
      end
    end
  end
  local verdict = 'admitted'
  for at, limit in ipairs(wanted.limits) do
    local spent = read(KEYS[3 + limit.window])
    -- These stay apart from the spend, since a replica that was only cut off takes them back.
    for _, other in ipairs(lapsed) do
      if other.lapses >= report.windows[1 + limit.window].starts then
        spent = sum(spent, other.if_lost)
      end
    end
    if reaches(spent, limit.amount) then
      return { 'spent', at - 1, math.min(spent[1], 2 ^ 62), math.min(spent[2], 2 ^ 62) }
    elseif reaches(sum(spent, under_way), limit.amount) then
      verdict = 'busy'
    end
  end
  return { verdict, 0, 0, 0 }
end

local answer = report.wanted and judge(report.wanted) or { 'noted', 0, 0, 0 }
if answer[1] == 'admitted' then
  local claim = report.wanted.claim
  held = { most = sum(held.most, claim.most), if_lost = sum(held.if_lost, claim.if_lost) }
end
if reaches(sum(held.most, held.if_lost), { 1, 1 }) then
  held.lapses = now + report.lease
  redis.call('HSET', holds, report.replica, cjson.encode(held))
else
  redis.call('HDEL', holds, report.replica)
end
return answer
