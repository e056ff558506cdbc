package main

import (
	"sync"
	"time"
)

// timings follows checkpoints that run one at a time. Times count from the job's start.
type timings struct {
	mu      sync.Mutex
	id      uint64 // of the one under way, or 0
	trigger time.Duration
	current timing
	done    []timing
}

func (t *timings) triggered(id uint64, now time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if id != t.id {
		t.id, t.trigger, t.current = id, now, timing{Type: "checkpoint", At: now.Milliseconds()}
	}
}

// reported takes one task's figures: when it learnt of the checkpoint, and how long it had been aligning by then.
func (t *timings) reported(reached, alignment time.Duration, persisted int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.current.StartDelay = max(t.current.StartDelay, (reached - t.trigger - alignment).Milliseconds())
	t.current.Alignment = max(t.current.Alignment, alignment.Milliseconds())
	t.current.Persisted += persisted
}

func (t *timings) completed(id uint64, now time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if id != 0 && id == t.id {
		t.current.Duration = (now - t.trigger).Round(time.Millisecond).Milliseconds()
		t.id, t.done = 0, append(t.done, t.current)
	}
}

// unfinished returns the age of the checkpoint under way, or 0.
func (t *timings) unfinished(now time.Duration) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.id == 0 {
		return 0
	}
	return max(0, now-t.trigger)
}
