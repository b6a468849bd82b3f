-- Sends the requests in the file "requests" in turn. A reply that does not hold the bytes in
-- "known", which were checked beforehand, goes to "replies" to be checked afterwards.
-- Both files are records: a length, a newline, and that many bytes.

local ffi = require("ffi")
ffi.cdef("typedef struct { long s, ns; } moment; int clock_gettime(int, moment *);")
local moment, MONOTONIC = ffi.new("moment"), 1

local function now()
  ffi.C.clock_gettime(MONOTONIC, moment)
  return tonumber(moment.s) + tonumber(moment.ns) * 1e-9
end

local requests, turn, known, replies, worker = {}, 0, nil, nil, nil
answered, refused, started, last = 0, 0, 0, 0

function setup(thread) worker = thread end

function init()
  local file = assert(io.open("requests", "rb"))
  for length in file:lines() do requests[#requests + 1] = file:read(tonumber(length)) end
  if #requests == 1 then
    -- With no request function, wrk builds its buffer once and does not copy it each time.
    request = nil
    wrk.format = function() return requests[1] end
  end
  known = assert(io.open("known", "rb")):read("*a")
  replies = assert(io.open("replies", "wb"))
  replies:setvbuf("no")
  print("started")
  io.stdout:flush()
  started = now()
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function response(status, _, body)
  answered, last = answered + 1, now()
  if status ~= 200 and status ~= 201 then
    refused = refused + 1
  elseif known == "" or not body:find(known, 1, true) then
    replies:write(#body .. "\n" .. body)
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = worker:get("refused") + errors.connect + errors.read + errors.write + errors.timeout
  print(worker:get("answered"), failed, worker:get("last") - worker:get("started"),
    latency:percentile(99) / 1000)
end
