# The input is far faster than the output. The buffer fills to its limit, and then the input waits.
logger:
  level: warn

input:
  generate:
    count: 5000
    interval: ""
    mapping: |
      root.order = counter()
      meta shop = "north"

buffer:
  headrace:
    limit: 1048576

output:
  stdout: {}
  processors:
    - mapping: root = if this.order % 1000 == 0 { "order %v from %v".format(this.order, @shop) } else { deleted() }
    - sleep:
        duration: 100ms
