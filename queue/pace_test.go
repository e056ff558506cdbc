package queue

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestProducersYieldOnlyWhileItCanHelp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p pace
		clock := &clock{epoch: time.Now()}
		yieldsAfter := func(milliseconds ...int) bool {
			for _, ms := range milliseconds {
				began := clock.now()
				time.Sleep(time.Duration(ms) * time.Millisecond)
				p.yielded(began, clock.now())
			}
			return p.shouldYield(1<<20, clock)
		}
		assert.False(t, p.shouldYield(100, clock))
		assert.True(t, yieldsAfter(0, 500, 0, 20, 20, 1), "a pause now and then is no load")
		assert.False(t, yieldsAfter(20, 20, 20, 20))
		time.Sleep(restTime)
		assert.True(t, yieldsAfter())
		assert.False(t, yieldsAfter(20), "the load is still there")
	})
}
