package debloat_test

import (
	"fmt"
	"log"
	"time"

	"github.com/headrace/headrace/debloat"
)

// A reader slows from 2 MB/s to 20 kB/s. Fewer buffers come first, and smaller
// ones only when each channel is down to two.
func Example() {
	config := debloat.DefaultConfig()
	sizer, err := debloat.New(config, debloat.Input{SegmentSize: 32 << 10, Channels: 4})
	if err != nil {
		log.Fatal(err)
	}

	var meter debloat.Meter
	now := time.Now()
	for _, rate := range []int64{2_000_000, 400_000, 20_000} {
		meter.Add(now, rate/5)
		now = now.Add(config.Period) // a fifth of a second

		sample := meter.Sample(now)
		sample.ActiveChannels = 4
		limit := sizer.Update(sample)
		fmt.Printf("%7d B/s: %2d buffers of %5d B, %.2f s of data\n",
			rate, limit.Buffers, limit.BufferSize, float64(limit.Bytes())/float64(rate))
	}
	// Output:
	// 2000000 B/s: 57 buffers of 32768 B, 0.93 s of data
	//  400000 B/s: 12 buffers of 31000 B, 0.93 s of data
	//   20000 B/s:  8 buffers of  2325 B, 0.93 s of data
}

// Time spent waiting for data does not make a reader look slow.
func ExampleMeter() {
	var meter debloat.Meter
	start := time.Now()
	meter.Add(start, 5000)
	meter.Pause(start.Add(50 * time.Millisecond))

	sample := meter.Sample(start.Add(200 * time.Millisecond))
	fmt.Printf("busy for %v of %v, at %d B/s\n", sample.Busy, sample.Elapsed, sample.Throughput)
	// Output: busy for 50ms of 200ms, at 100000 B/s
}

// Flink's rule grows a buffer by at most 9.5% a period, and announces every 25%.
func ExampleClassic() {
	config := debloat.DefaultConfig()
	config.Policy = debloat.Classic{}
	sizer, err := debloat.New(config, debloat.Input{SegmentSize: 32 << 10, Channels: 4})
	if err != nil {
		log.Fatal(err)
	}

	var sizes []int
	for range 6 {
		limit := sizer.Update(debloat.Sample{Throughput: 100_000_000, BuffersInUse: 10})
		sizes = append(sizes, limit.BufferSize)
	}
	fmt.Println(sizes)
	// Output: [1024 1024 1345 1345 1345 1767]
}

// capped is Adaptive with a ceiling on the number of buffers.
type capped struct{ buffers int }

func (c capped) Start(config debloat.Config, input debloat.Input) debloat.Sizer {
	return cappedSizer{debloat.Adaptive{}.Start(config, input), c.buffers}
}

type cappedSizer struct {
	inner   debloat.Sizer
	buffers int
}

func (s cappedSizer) Limit() debloat.Limit {
	limit := s.inner.Limit()
	limit.Buffers = min(limit.Buffers, s.buffers)
	return limit
}

func (s cappedSizer) Update(sample debloat.Sample) debloat.Limit {
	s.inner.Update(sample)
	return s.Limit()
}

func ExamplePolicy() {
	config := debloat.DefaultConfig()
	config.Policy = capped{buffers: 16}
	sizer, err := debloat.New(config, debloat.Input{SegmentSize: 32 << 10, Channels: 4})
	if err != nil {
		log.Fatal(err)
	}

	fmt.Printf("%+v\n", sizer.Update(debloat.Sample{Bytes: 1 << 30, Busy: config.Period, Elapsed: config.Period}))
	// Output: {Buffers:16 BufferSize:32768}
}
