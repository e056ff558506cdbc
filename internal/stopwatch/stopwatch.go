// Package stopwatch adds up the time spent in a state.
package stopwatch

import (
	"sync"
	"time"
)

// A Stopwatch is safe for concurrent use. Its zero value is stopped.
type Stopwatch struct {
	mu              sync.Mutex
	epoch           time.Time     // time.Since reads one clock where time.Now reads two
	total           time.Duration // less the current run's start, while running
	running, closed bool
}

// Start does nothing if the stopwatch is running.
func (s *Stopwatch) Start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running || s.closed {
		return
	}
	if s.epoch.IsZero() {
		s.epoch = time.Now()
	}
	s.running = true
	s.total -= time.Since(s.epoch)
}

// Stop does nothing if the stopwatch is stopped.
func (s *Stopwatch) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total, s.running = s.elapsed(), false
}

// Close stops the stopwatch for good.
func (s *Stopwatch) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total, s.running, s.closed = s.elapsed(), false, true
}

// Elapsed returns the total, the current run included.
func (s *Stopwatch) Elapsed() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.elapsed()
}

func (s *Stopwatch) elapsed() time.Duration {
	if s.running {
		return s.total + time.Since(s.epoch)
	}
	return s.total
}
