-- Each key lists when the last requests were let through, newest first, in milliseconds.
-- ARGV: how many to remember at least, then for each key its count and its period in seconds.
-- Gives how long each limit wants the request to wait. Only if none does is it counted.
local LONGEST_PERIOD = 86400
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local waits, remembered, is_free = {}, {}, true
for at, key in ipairs(KEYS) do
  local count, period = tonumber(ARGV[2 * at]), ARGV[2 * at + 1] * 1000
  local oldest = redis.call('LINDEX', key, count - 1)
  waits[at] = oldest and math.max(oldest + period - now, 0) or 0
  is_free = is_free and waits[at] == 0
  -- Entries about the same requests share a key.
  remembered[key] = math.max(remembered[key] or tonumber(ARGV[1]), count)
end

if is_free then
  for key, count in pairs(remembered) do
    redis.call('LPUSH', key, now)
    redis.call('LTRIM', key, 0, count - 1)
    redis.call('EXPIRE', key, LONGEST_PERIOD)
  end
end
return waits
