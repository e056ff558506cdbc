package benthos_test

import (
	"testing"
)

// BenchmarkStream times a message through a whole stream, with a limit of 64 MiB.
func BenchmarkStream(b *testing.B) {
	for _, load := range []struct {
		name string
		size int
	}{{"100B", 100}, {"10KB", 10_000}, {"1MB", 1_000_000}} {
		for _, buffer := range []string{"headrace", "memory"} {
			b.Run(load.name+"/impl="+buffer, func(b *testing.B) {
				r := rig{buffer: buffer + ": {limit: 67108864}", count: int64(b.N), read: sized(load.size), write: discard}
				stream := r.build(b)
				b.ReportAllocs()
				b.ResetTimer()
				if err := stream.Run(b.Context()); err != nil || r.acked.Load() != r.count {
					b.Fatal(r.acked.Load(), err)
				}
			})
		}
	}
}
