package stopwatch_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/headrace/headrace/internal/stopwatch"
)

func TestAddsUpItsRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var watch stopwatch.Stopwatch
		// A second passes after each step.
		for i, step := range []struct {
			do      func()
			seconds int
		}{{watch.Stop, 0}, {watch.Start, 1}, {watch.Start, 2}, {watch.Stop, 2}, {watch.Stop, 2}, {watch.Start, 3}, {watch.Stop, 3}} {
			step.do()
			time.Sleep(time.Second)
			assert.Equal(t, time.Duration(step.seconds)*time.Second, watch.Elapsed(), "step %d", i)
		}
	})
}

func TestNeverRunsBackwardsUnderConcurrentUse(t *testing.T) {
	var watch stopwatch.Stopwatch
	var group sync.WaitGroup
	start := time.Now()
	for range 4 {
		group.Go(func() {
			var last time.Duration
			for range 500 {
				watch.Start()
				elapsed := watch.Elapsed()
				watch.Stop()
				assert.GreaterOrEqual(t, elapsed, last)
				last = elapsed
			}
		})
	}
	group.Wait()
	assert.LessOrEqual(t, watch.Elapsed(), time.Since(start))
}
