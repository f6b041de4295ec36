-- Posts the file in the first argument. wrk.py reads the last line.

function init(args)
  wrk.method = "POST"
  wrk.body = assert(io.open(args[1], "rb")):read("*a")
end

function done(summary, latency)
  local failures = 0
  for _, count in pairs(summary.errors) do
    failures = failures + count
  end
  print(summary.requests, summary.duration, latency:percentile(99), failures)
end
