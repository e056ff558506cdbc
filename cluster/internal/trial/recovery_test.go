//go:build unix

package trial

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/cluster/internal/testbed"
	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/restart"
)

const counters = 4

// timedJob is that of bench/flink/RecoveryBench.java: four sources that write a number
// each millisecond, to four counters of 1,024 keys, with a checkpoint every 200 ms.
func timedJob(config dataflow.Config, observe Observer) (*dataflow.Job, error) {
	var b failover.Builder
	b.Operator("source", counters)
	b.Operator("count", counters)
	b.Connect("source", "count", failover.AllToAll, failover.Pipelined)
	graph, err := b.Build()
	if err != nil {
		return nil, err
	}
	config.Checkpoint.Interval = 200 * time.Millisecond
	return dataflow.New(graph, dataflow.Operators{
		"source": dataflow.Stateful(func(ctx context.Context, t *dataflow.Task, next *uint64) (err error) {
			for err == nil {
				key := binary.LittleEndian.AppendUint64(nil, *next%1024)
				if err = t.Output("count").Write(ctx, dataflow.Target(key, counters), key); err == nil {
					*next++
					_, _, err = t.Await(ctx, time.After(time.Millisecond))
				}
			}
			return err
		}, nil),
		"count": dataflow.Stateful(func(ctx context.Context, t *dataflow.Task, counts *map[uint64]int64) error {
			if t.Attempt > 1 && len(*counts) == 0 {
				return restart.Permanent(errors.New("no state was restored"))
			}
			flowing, failure := false, observe(t, Started)
			for record, err := range t.Records(ctx) {
				if err := errors.Join(failure, err); err != nil {
					return err
				}
				if (*counts)[binary.LittleEndian.Uint64(record)]++; !flowing {
					flowing, failure = true, observe(t, Flowing)
				}
			}
			return failure
		}, nil),
	}, config)
}

// BenchmarkRecovery times from a signal to one of three workers until every counter has
// had a record in a new attempt. It also reports the slowest, and the largest process.
func BenchmarkRecovery(b *testing.B) {
	const lease = 2 * time.Second
	for _, c := range []struct {
		name   string
		signal syscall.Signal
		leader bool
	}{{"worker", syscall.SIGKILL, false}, {"leader", syscall.SIGKILL, true}, {"silent", syscall.SIGSTOP, false}} {
		b.Run(c.name, func(b *testing.B) {
			f := newFleet(b, Shape{}, 3, lease, io.Discard)
			attempt, _ := f.awaitCounters(0)
			var total, slowest time.Duration
			var largest float64
			for b.Loop() {
				f.refill()
				leader := f.awaitAgreement()
				time.Sleep(500*time.Millisecond + rand.N(500*time.Millisecond)) // for a checkpoint, and any phase of the timers
				victim := leader
				for i := 0; !c.leader && victim == leader; i++ {
					victim = f.snapshot()[fmt.Sprint("count", i)].host
				}
				for _, p := range f.workers {
					largest = max(largest, p.peakMegabytes())
				}
				began := time.Now()
				f.signal(victim, c.signal)
				var flowing time.Time
				attempt, flowing = f.awaitCounters(attempt)
				require.True(b, flowing.After(began), "the job had restarted by itself")
				total, slowest = total+flowing.Sub(began), max(slowest, flowing.Sub(began))
				f.bury(victim)
			}
			b.ReportMetric(float64(total)/float64(b.N), "ns/op")
			b.ReportMetric(slowest.Seconds()*1e3, "slowest-ms")
			b.ReportMetric(largest, "RSS-MB")
		})
	}
}

// awaitCounters returns the next attempt in which every counter has had a record, and when the last did.
func (f *fleet) awaitCounters(after int) (attempt int, flowing time.Time) {
	testbed.Eventually(f, "records flow", func() bool {
		tasks := f.snapshot()
		attempt = tasks["count0"].attempt
		for _, run := range tasks {
			if run.attempt != attempt || run.flowing.IsZero() {
				return false
			} else if run.flowing.After(flowing) {
				flowing = run.flowing
			}
		}
		return attempt > after && len(tasks) == counters
	})
	return attempt, flowing
}

// peakMegabytes is 0 except on Linux.
func (p *process) peakMegabytes() float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.command.Process.Pid))
	match := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)
	if match == nil {
		return 0
	}
	kibibytes, _ := strconv.Atoi(string(match[1]))
	return float64(kibibytes) * 1024 / 1e6
}
