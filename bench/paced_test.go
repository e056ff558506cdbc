//go:build unix

package bench

import (
	"encoding/binary"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A pacedPath carries records of 100 B that begin with the time of their writing.
type pacedPath struct {
	send    func(record []byte) error
	receive func() ([]byte, error)
}

// One op is a second of records at a steady rate, with default settings. The
// metrics are the delay from a write to its read, and the process's share of one core.
func BenchmarkPaced(b *testing.B) {
	onExchange := func(h headrace) func(*testing.B) pacedPath {
		return func(b *testing.B) pacedPath {
			writers, gates := h.connect(b, 1)
			ctx := b.Context()
			return pacedPath{
				func(record []byte) error { return writers[0].Write(ctx, 0, record) },
				func() ([]byte, error) { return gates[0].Read(ctx) },
			}
		}
	}
	onChannel := func(*testing.B) pacedPath {
		queue := make(chan []byte, 1024)
		return pacedPath{
			func(record []byte) error { queue <- slices.Clone(record); return nil },
			func() ([]byte, error) { return <-queue, nil },
		}
	}
	for _, rate := range []int{1000, 100_000} {
		b.Run(fmt.Sprint(rate, "/impl=headrace"), func(b *testing.B) { onExchange(headrace{})(b).time(b, rate) })
		b.Run(fmt.Sprint(rate, "/impl=headrace-tcp"), func(b *testing.B) { onExchange(headrace{link: tcpLink})(b).time(b, rate) })
		b.Run(fmt.Sprint(rate, "/impl=chan"), func(b *testing.B) { onChannel(b).time(b, rate) })
	}
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func (p pacedPath) time(b *testing.B, rate int) {
	delays := make([]time.Duration, b.N*rate)
	start, cpu := time.Now(), cpuTime(b)
	go func() {
		record := make([]byte, 100)
		for i := range delays {
			time.Sleep(time.Duration(i)*time.Second/time.Duration(rate) - time.Since(start))
			binary.LittleEndian.PutUint64(record, uint64(time.Since(start)))
			if err := p.send(record); err != nil {
				assert.NoError(b, err)
			}
		}
	}()
	for i := range delays {
		record, err := p.receive()
		if err != nil {
			b.Fatal(err)
		}
		delays[i] = time.Since(start) - time.Duration(binary.LittleEndian.Uint64(record))
	}
	b.ReportMetric(100*float64(cpuTime(b)-cpu)/float64(time.Since(start)), "cpu-%")
	slices.Sort(delays)
	b.ReportMetric(float64(delays[len(delays)/2].Microseconds()), "median-µs")
	b.ReportMetric(float64(delays[len(delays)*99/100].Microseconds()), "p99-µs")
}
