package bench

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
)

// BenchmarkDebloat compares unthrottled throughput with debloating on, at a 100 ms
// target, and off. One op is a short round of each, so that a busy machine slows
// both alike. "on/off" is the median of the ops' ratios of throughput.
func BenchmarkDebloat(b *testing.B) {
	for _, path := range []struct {
		name string
		off  headrace
	}{{"local", headrace{}}, {"tcp", headrace{link: tcpLink}}} {
		on := path.off
		on.tune = func(c *exchange.Config) { c.Debloat.Enabled, c.Debloat.Target = true, 100*time.Millisecond }
		for _, size := range []string{"16B", "256B", "4KiB"} {
			b.Run(path.name+"/"+size, func(b *testing.B) { compareThroughput(b, on, path.off, recordSizes[size]) })
		}
	}
}

func compareThroughput(b *testing.B, on, off headrace, size int) {
	// Where its memory happens to lie makes a stream faster or slower by a few
	// percent, so the rounds go through several pairs.
	const pairs, opsPerPair = 8, 12
	records := newRecordMaker(size)
	n := (32 << 20) / (size + 64) // a few milliseconds
	want := []recordTally{records.tally(n)}
	round := func(stream []recordStream) float64 {
		start := time.Now()
		got := transferRecords(b, stream, n)
		took := time.Since(start)
		require.Equal(b, want, got)
		return took.Seconds()
	}
	var streams [pairs][2][]recordStream
	for i := range streams {
		streams[i] = [2][]recordStream{on.open(b, records, 1), off.open(b, records, 1)}
	}

	var ratios []float64
	var total [2]float64
	for op := 0; b.Loop(); op++ {
		var took [2]float64
		for _, side := range []int{op % 2, 1 - op%2} {
			took[side] = round(streams[op/opsPerPair%pairs][side])
			total[side] += took[side]
		}
		ratios = append(ratios, took[1]/took[0])
	}
	slices.Sort(ratios)
	b.ReportMetric(ratios[len(ratios)/2], "on/off")
	bytes := float64(len(ratios)) * float64(n) * float64(size)
	b.ReportMetric(bytes/total[0]/1e6, "on-MB/s")
	b.ReportMetric(bytes/total[1]/1e6, "off-MB/s")
}
