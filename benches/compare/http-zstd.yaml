sources:
  etcd: { type: file, include: ["${IN}"] }
transforms:
  parsed: { type: parse_etcd, inputs: [etcd] }
  tagged: { type: incidents, inputs: [parsed] }
sinks:
  out: { type: http, inputs: [tagged], uri: "${URL}", compression: zstd }
