package bench

import (
	"bytes"
	"fmt"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/headrace/headrace/config"
)

// configFile has a few of our keys among n of another program's, which are about as long.
func configFile(n int) []byte {
	text := []byte(`restart-strategy.type: exponential-delay
restart-strategy.exponential-delay.max-backoff: 2 min
execution.checkpointing.interval: 30 s
taskmanager.memory.flink.size: 4 gb
taskmanager.network.memory.buffer-debloat.enabled: true
`)
	for i := range n {
		text = fmt.Appendf(text, "taskmanager.metrics.group-%05d.interval: %d s # note\n", i, i)
	}
	return text
}

// One op reads one file. The floor parses it into nodes, and does nothing with them.
func BenchmarkConfigLoad(b *testing.B) {
	for _, keys := range []int{15, 150, 1500, 15000} {
		text := configFile(keys)
		run := func(impl string, read func() error) {
			b.Run(fmt.Sprintf("keys=%d/impl=%s", keys, impl), func(b *testing.B) {
				b.ReportAllocs()
				b.SetBytes(int64(len(text)))
				for b.Loop() {
					if err := read(); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
		load := func(dialect config.Dialect) func() error {
			return func() error {
				_, err := config.Load(config.Reader("file", bytes.NewReader(text), dialect))
				return err
			}
		}
		run("headrace", load(config.YAML))
		run("headrace-legacy", load(config.Legacy))
		run("yaml", func() error { return yaml.Unmarshal(text, new(yaml.Node)) })
	}
}

// One op refuses one file.
func BenchmarkConfigRefusal(b *testing.B) {
	bomb := []byte("a0: &a0 {x: 1}\n")
	for i := 1; i < 50; i++ {
		bomb = fmt.Appendf(bomb, "a%d: &a%[1]d {x: *a%d, y: *a%[2]d}\n", i, i-1)
	}
	var misplaced []byte
	for i := range 15000 {
		misplaced = fmt.Appendf(misplaced, "job%d.restart-strategy.type: none\n", i)
	}
	for _, c := range []struct {
		name string
		text []byte
	}{
		{"oversized", configFile(100000)},
		{"alias-bomb", bomb},
		{"padded-alias-bomb", append(bytes.Repeat([]byte("# padding\n"), 100000), bomb...)},
		{"deep", bytes.Repeat([]byte("["), config.MaxFileSize)},
		{"every-key-misplaced", misplaced},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := config.Load(config.Reader("file", bytes.NewReader(c.text), config.YAML)); err == nil {
					b.Fatal("loaded")
				}
			}
		})
	}
}
