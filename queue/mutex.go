package queue

import "sync"

const (
	// backOffSteps take about a microsecond, which is many turns of a lock's holder.
	backOffSteps = 2000
	backOffs     = 8
)

// A mutex is for very short turns among many goroutines. A sync.Mutex parks at once
// if others are runnable, and then every unlock has to wake somebody. This one first
// stands back, so that the holder has a run of turns with the lock in its own cache.
type mutex struct{ sync.Mutex }

func (m *mutex) Lock() {
	if !m.TryLock() {
		m.contend()
	}
}

func (m *mutex) contend() {
	for range backOffs {
		for range backOffSteps { // touches no memory
		}
		if m.TryLock() {
			return
		}
	}
	m.Mutex.Lock()
}
