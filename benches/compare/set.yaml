sources:
  log: { type: file, include: ["${IN}"] }
transforms:
  parsed: { type: parse_etcd, inputs: [log] }
  tagged: { type: incidents, inputs: [parsed] }
  shaped:
    type: fields
    inputs: [tagged]
    set:
      duration_s: duration_ms / 1000.0
      urgency: 'level >= "warn" ? "high" : "low"'
sinks:
  out: { type: stdout, inputs: [shaped] }
