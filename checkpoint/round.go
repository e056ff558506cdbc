package checkpoint

import (
	"fmt"
	"time"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/failover"
)

// A round is one barrier, sent through the regions that were idle when it began.
type round struct {
	id      uint64
	began   time.Time
	regions []failover.Region
	open    int // regions that are still in it
}

type task struct {
	inputs  int // links
	outputs []*link

	// In the region's attempt:
	final     *TaskState
	committed bool // its final state

	// In the region's round:
	taken     *TaskState // what stands for it
	feeding   int        // inputs on which the barrier may come
	triggered bool
}

// link follows the producers of a [failover.Link], so that a round costs in
// proportion to tasks and not to their pairs.
type link struct {
	failover.Link
	sending int // producers that may send the round's barrier
}

func (t *Tracker) addLinks(producer failover.Task) {
	for output := range t.graph.Outputs(producer) {
		if output.Producers.First != producer {
			continue
		}
		l, batch := &link{Link: output}, output.Exchange != failover.Pipelined
		for _, side := range []failover.Span{l.Producers, l.Consumers} {
			for task := range side.Tasks() {
				r := &t.regions[t.graph.RegionOf(task)]
				r.batch = r.batch || batch
			}
		}
		for task := range l.Producers.Tasks() {
			t.tasks[task].outputs = append(t.tasks[task].outputs, l)
		}
		for task := range l.Consumers.Tasks() {
			t.tasks[task].inputs++
		}
	}
}

func (t *Tracker) enterRound(id failover.Region, round *round) {
	r := &t.regions[id]
	r.round, r.missing, r.aligned = round, r.size, r.wanted > r.cut
	round.regions = append(round.regions, id)
	round.open++
	for i := range t.graph.Tasks(id) {
		task := &t.tasks[i]
		task.taken, task.feeding, task.triggered = task.final, task.inputs, false
		for _, l := range task.outputs {
			l.sending = l.Producers.Len
		}
	}
	for i := range t.graph.Tasks(id) {
		if t.tasks[i].final != nil {
			t.standIn(i)
		} else {
			t.triggerIfUnfed(i)
		}
	}
}

func (t *Tracker) leaveRound(r *region) {
	if r.round != nil {
		r.round.open--
		r.round = nil
	}
}

// triggerIfUnfed triggers a task that no barrier can reach.
func (t *Tracker) triggerIfUnfed(i failover.Task) {
	task, r := &t.tasks[i], &t.regions[t.graph.RegionOf(i)]
	if task.feeding > 0 || task.taken != nil || task.final != nil || task.triggered {
		return
	}
	task.triggered = true
	order := Order{Kind: Trigger, ID: r.round.id, Mode: t.config.Mode, OvertakeAfter: t.config.OvertakeAfter}
	if r.aligned {
		order.Mode, order.OvertakeAfter = exchange.Aligned, 0
	}
	t.order(i, order)
}

func (t *Tracker) take(i failover.Task, state *TaskState) {
	t.tasks[i].taken = state
	t.regions[t.graph.RegionOf(i)].missing--
}

// standIn lets the final state of a task that the barrier did not reach stand for it.
func (t *Tracker) standIn(i failover.Task) {
	t.take(i, t.tasks[i].final)
	for _, l := range t.tasks[i].outputs {
		if l.sending--; l.sending > 0 {
			continue
		}
		for consumer := range l.Consumers.Tasks() {
			t.tasks[consumer].feeding--
			t.triggerIfUnfed(consumer)
		}
	}
}

func (t *Tracker) finish(now time.Time, i failover.Task, state *TaskState) {
	id := t.graph.RegionOf(i)
	task, r := &t.tasks[i], &t.regions[id]
	if task.final != nil {
		return
	}
	task.final = state
	switch r.finished++; {
	case r.batch:
	case r.finished == r.size:
		t.cutFinal(now, id)
	// A task that passed the barrier on wrote more after it, so only its state at the
	// barrier will do. That may still be on its way.
	case r.round != nil && task.taken == nil && state.Barrier < r.round.id:
		t.standIn(i)
		t.collect(now, id)
	}
}

// collect makes a cut of a region's round, if every task has reported.
func (t *Tracker) collect(now time.Time, id failover.Region) {
	r := &t.regions[id]
	if r.missing > 0 {
		return
	}
	for i := range t.graph.Tasks(id) {
		if task := &t.tasks[i]; task.taken.Finished && task.feeding > 0 {
			t.failRound(now, i, "finished without the barrier that was sent to it")
			return
		}
	}
	t.cut(id, r.round.id, r.round.began, func(task *task) *TaskState { return task.taken })
}

// cutFinal needs no barrier, as every task has finished.
func (t *Tracker) cutFinal(now time.Time, id failover.Region) {
	t.lastID++
	t.regions[id].done = true
	t.cut(id, t.lastID, now, func(task *task) *TaskState { return task.final })
}

func (t *Tracker) cut(id failover.Region, barrier uint64, began time.Time, stateOf func(*task) *TaskState) {
	r := &t.regions[id]
	for i := range t.graph.Tasks(id) {
		t.cuts[i] = *stateOf(&t.tasks[i])
		t.cuts[i].Barrier = barrier
	}
	if t.rescaled != nil && r.cut == 0 && !r.batch {
		t.rescaled.uncut--
	}
	if !r.isUnsaved() {
		t.unsaved++
		r.unsavedFrom = position{r.attempt, barrier}
	}
	if t.cutBegan.IsZero() || began.Before(t.cutBegan) {
		t.cutBegan = began
	}
	r.cut, r.failures = barrier, 0
	t.leaveRound(r)
	t.noteIdle(r)
}

// failRound gives up the round of the culprit's region.
func (t *Tracker) failRound(now time.Time, culprit failover.Task, why string) {
	id := t.graph.RegionOf(culprit)
	r := &t.regions[id]
	err := fmt.Errorf("checkpoint %d failed: %s %s", r.round.id, t.graph.Name(culprit), why)
	for i := range t.graph.Tasks(id) {
		if task := &t.tasks[i]; task.triggered && task.final == nil {
			t.order(i, Order{Kind: Abort, ID: r.round.id})
		}
	}
	if r.failures++; r.failures > t.config.Tolerated {
		t.order(t.stillThere(culprit), Order{Kind: Fail, ID: r.round.id, Reason: tooMany(r.failures, err).Error()})
	}
	t.stats.Failed++
	t.stats.LastFailure = err
	t.lastEnd, t.retryRoundAt, t.sweep = now, now.Add(retryDelay), true
	t.leaveRound(r)
	t.noteIdle(r)
}

// stillThere returns the task or, if that may have returned, one of its region that has not.
func (t *Tracker) stillThere(i failover.Task) failover.Task {
	for other := range t.graph.Tasks(t.graph.RegionOf(i)) {
		if t.tasks[i].final != nil {
			i = other
		}
	}
	return i
}

func tooMany(failures int, last error) error {
	return fmt.Errorf("%w; that makes %d in a row, which is more than checkpoint.Config.Tolerated", last, failures)
}

// timeOut blames the first task that has not reported.
func (t *Tracker) timeOut(now time.Time, round *round) {
	for _, id := range round.regions {
		for i := range t.graph.Tasks(id) {
			if t.regions[id].round == round && t.tasks[i].taken == nil {
				t.failRound(now, i, fmt.Sprint("had not reported after ", t.config.Timeout))
			}
		}
	}
}
