# Flink's keys: see docs/configuration.md.
taskmanager:
  memory:
    segment-size: 8 kb
    network:
      min: 256 kb
      max: 256 kb
  network.memory.buffer-debloat:
    enabled: true
    target: 200 ms
    period: 50 ms

execution:
  buffer-timeout.interval: 20 ms
  checkpointing.interval: 250 ms

restart-strategy:
  type: exponential-delay
  exponential-delay:
    initial-backoff: 100 ms
    max-backoff: 2 s
