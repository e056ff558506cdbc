package part

import (
	"fmt"
	"io"
	"slices"

	"go.uber.org/atomic"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/recovery"
)

// An end is a task's writer or reader. It is closed by the task's goroutine or,
// after that, by the tear-down.
type end struct {
	closer  io.Closer
	mistake recovery.Mistake // that it is to leave it in mid-stream
	closed  bool
	dropped atomic.Bool // its task closed it in mid-stream, uncancelled
}

// AddWriter has a task's writer closed once: when the task succeeds, so that no
// neighbour waits for it in vain, or else in the tear-down. If the writer has a
// method Ended, as an exchange.Writer does, a task that leaves it unfinished is reported.
func (p *Part) AddWriter(t failover.Task, writer io.Closer) {
	p.addEnd(t, &end{closer: writer, mistake: recovery.NoFinish})
}

// AddReader is [Part.AddWriter] for a task's reader.
func (p *Part) AddReader(t failover.Task, reader io.Closer) {
	p.addEnd(t, &end{closer: reader, mistake: recovery.EarlyReturn})
}

func (p *Part) addEnd(t failover.Task, e *end) {
	p.Defer(e.close)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ends == nil {
		p.ends = map[failover.Task][]*end{}
	}
	p.ends[t] = append(p.ends[t], e)
}

func (p *Part) endsOf(t failover.Task) []*end {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ends[t]
}

func (e *end) close() error {
	if e.closed {
		return nil
	}
	e.closed = true
	return e.closer.Close()
}

// closeAll stops at an error, which fails the task, and leaves the rest to the tear-down.
func closeAll(ends []*end) error {
	for _, e := range ends {
		if err := e.close(); err != nil {
			return fmt.Errorf("closing a wired end: %w", err)
		}
	}
	return nil
}

// ending is how an end's stream has ended.
type ending uint8

const (
	open ending = iota
	whole
	cutOff // by the other side
	dropped
)

// ending is whole for an end that cannot tell.
func (e *end) ending() ending {
	teller, ok := e.closer.(interface{ Ended() error })
	if !ok {
		return whole
	}
	switch err := teller.Ended(); {
	case err == nil:
		return open
	case err == io.EOF: //nolint:errorlint // never wrapped
		return whole
	case recovery.IsSecondary(err):
		return cutOff
	}
	return dropped
}

// mistakeAt returns what a task that returned nil has left undone, if anything.
// Of two mistakes it prefers the early return, which explains the other.
func mistakeAt(ends []*end, cancelled bool) (mistake recovery.Mistake) {
	for _, e := range ends {
		switch ending := e.ending(); {
		case ending == cutOff:
			return 0 // it had no choice
		case ending != whole && (!cancelled || e.dropped.Load()):
			mistake = max(mistake, e.mistake)
		}
	}
	return mistake
}

// markIfCutOff marks the fault of a task whose neighbour has gone away. The first
// time, it also notes which ends have been dropped, because the fault may get
// their tasks cancelled before they have had time to return.
func (p *Part) markIfCutOff(t failover.Task, fault *recovery.Fault) *recovery.Fault {
	if !slices.ContainsFunc(p.endsOf(t), func(e *end) bool { return e.ending() == cutOff }) {
		return fault
	}
	p.noteDropped.Do(func() {
		for task := range p.Tasks() {
			for _, e := range p.endsOf(task) {
				e.dropped.Store(e.ending() == dropped)
			}
		}
	})
	marked := *fault
	marked.CutOff = true
	return &marked
}
