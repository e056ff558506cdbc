package supervisor

import (
	"slices"
	"sync"

	"github.com/headrace/headrace/internal/recovery"
	"github.com/headrace/headrace/internal/signal"
)

// inbox carries reports to the loop, in order. Posting never blocks, so neither a
// hook that reports a failure nor a task that outlives its job can hang on it.
type inbox struct {
	wake  chan struct{} // has room for one signal
	usual int           // reports in a batch

	mu             sync.Mutex
	posted         []recovery.Report
	nudged, closed bool
}

// post leaves the loop asleep unless the report is urgent.
func (in *inbox) post(report recovery.Report, urgent bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed {
		return
	}
	if len(in.posted) == cap(in.posted) { // append alone grows a large slice in small steps
		in.posted = slices.Grow(in.posted, max(len(in.posted), in.usual))
	}
	in.posted = append(in.posted, report)
	if urgent && !in.nudged {
		in.nudged = true
		in.nudge()
	}
}

func (in *inbox) nudge() { signal.Nudge(in.wake) }

// take returns all that was posted, and goes on with spare.
func (in *inbox) take(spare []recovery.Report) []recovery.Report {
	in.mu.Lock()
	defer in.mu.Unlock()
	batch := in.posted
	in.posted, in.nudged = spare, false
	return batch
}

// recycle takes a batch back if the inbox has no room yet, which spares a small job
// a second one. Otherwise it returns the batch, emptied.
func (in *inbox) recycle(batch []recovery.Report) (spare []recovery.Report) {
	clear(batch)
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.posted == nil {
		in.posted = batch[:0]
		return nil
	}
	return batch[:0]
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
