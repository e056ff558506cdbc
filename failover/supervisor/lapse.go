package supervisor

import (
	"fmt"
	"io"
	"slices"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/restart"
)

// A lapse is a task's return of nil in the middle of a stream.
type lapse struct {
	task    failover.Task
	mistake string
}

// ending returns what the end says of its stream, and io.EOF if it cannot tell.
func (e *wiredEnd) ending() error {
	if end, ok := e.closer.(interface{ Ended() error }); ok {
		return end.Ended()
	}
	return io.EOF
}

func (r *RegionAttempt) endsOf(t failover.Task) []*wiredEnd {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ends[t]
}

// isCutOff reports whether a neighbour of the task has gone away in mid-stream.
func (r *RegionAttempt) isCutOff(t failover.Task) bool {
	return slices.ContainsFunc(r.endsOf(t), func(end *wiredEnd) bool { return isSecondary(end.ending()) })
}

// noteDroppedEnds finds the ends that tasks have closed in mid-stream before any
// cancellation. Such a task may be cancelled before it has had time to return.
func (r *RegionAttempt) noteDroppedEnds() {
	if r.droppedNoted.Swap(true) {
		return
	}
	for t := range r.graph.Tasks(r.Region) {
		for _, end := range r.endsOf(t) {
			ending := end.ending()
			end.dropped.Store(ending != nil && ending != io.EOF) //nolint:errorlint // never wrapped
		}
	}
}

// mistakeOf returns what a task that returned nil has left undone, if anything.
func (r *RegionAttempt) mistakeOf(t failover.Task, cancelled bool) (mistake string) {
	for _, end := range r.endsOf(t) {
		switch ending := end.ending(); {
		case isSecondary(ending):
			return "" // it had no choice
		case ending == io.EOF, cancelled && !end.dropped.Load(), mistake != "" && end.writes: //nolint:errorlint // never wrapped
		case end.writes:
			mistake = "without calling Finish on its writer"
		default:
			mistake = "before the end of its input"
		}
	}
	return mistake
}

// repeatedLapse returns the error that ends the job, if a lapse has failed the
// attempt and one of the same operator failed the attempt before.
func (l *loop) repeatedLapse(a *attempt) *AttemptError {
	if !a.provoked {
		return nil
	}
	region := &l.regions[a.Region]
	for _, lapse := range a.lapses {
		operator, _ := l.graph.Locate(lapse.task)
		if region.lapsedIn == nil {
			region.lapsedIn = map[string]int{}
		}
		if last, lapsed := region.lapsedIn[operator]; lapsed && last == a.Number-1 {
			return l.taskError(a, lapse.task, restart.Permanent(
				fmt.Errorf("returned nil %s in two attempts running, which no restart will cure", lapse.mistake)))
		}
		region.lapsedIn[operator] = a.Number
	}
	return nil
}
