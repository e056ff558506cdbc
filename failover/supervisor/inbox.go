package supervisor

import "sync"

// inbox carries work to the loop, in order. Posting never blocks, so neither a
// hook that reports a failure nor a task that outlives its job can hang on it.
type inbox struct {
	wake chan struct{} // has room for one signal

	mu     sync.Mutex
	posted []func()
	closed bool
}

func (in *inbox) post(work func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed {
		return
	}
	if in.posted = append(in.posted, work); len(in.posted) == 1 {
		select {
		case in.wake <- struct{}{}:
		default:
		}
	}
}

// take returns all posted work, and reuses the batch that it returned before.
func (in *inbox) take(previous []func()) []func() {
	clear(previous)
	in.mu.Lock()
	defer in.mu.Unlock()
	batch := in.posted
	in.posted = previous[:0]
	return batch
}

func (in *inbox) isEmpty() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return len(in.posted) == 0
}

func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closed, in.posted = true, nil
}
