-- A small part of what etcdship adds to a line: its duration, its Kubernetes object, and a few tags.

local MILLIS_IN = { h = 3600000, m = 60000, s = 1000, ms = 1, ["µs"] = 0.001, ns = 0.000001 }

local TAG_BY_WORDS = {
  { "took too long", "slow_request" },
  { "request stats", "slow_request" },
  { "slow fdatasync", "slow_disk" },
  { "no leader", "no_leader" },
  { "election", "election" },
  { "elected leader", "leader_change" },
  { "ReadIndex", "read_stall" },
  { "peer became inactive", "peer_lost" },
}

local function millis(duration)
  local total = 0
  for amount, unit in duration:gmatch("([%d.]+)([^%d.]+)") do
    total = total + tonumber(amount) * (MILLIS_IN[unit] or 0)
  end
  return total
end

function enrich(_, time, record)
  local duration = record.took or record.duration or record["time spent"]
  if type(duration) == "string" then record.duration_ms = millis(duration) end

  local request = record.request or record["request content"]
  local key = request and request:match('key:"(.-)"') or record.detail and record.detail:match("range_begin:(.-);")
  if key then
    record.request_key = key
    record.k8s_resource, record.k8s_namespace, record.k8s_name = key:match("^/registry/([^/]+)/?([^/]*)/?(.*)")
  end

  record.tags = {}
  for _, rule in ipairs(TAG_BY_WORDS) do
    if (record.msg or ""):find(rule[1], 1, true) then table.insert(record.tags, rule[2]) end
  end
  return 2, time, record
end
