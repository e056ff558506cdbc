package recovery

import (
	"slices"

	"github.com/headrace/headrace/failover"
)

// progress is how far a task's current attempt has come. A cancelled one is idle.
type progress uint8

const (
	idle progress = iota
	started
	done
)

// inputs knows which regions have the inputs that they need to start. It counts
// by link, so its cost follows tasks and not their pairs.
type inputs struct {
	graph *failover.Graph
	tasks []taskLinks
	// unready counts, by region, the links that keep it from starting.
	unready []int
	// onReady is told of a region whose count fell to 0, and onComplete of a
	// task whose inner inputs have become complete.
	onReady    func(failover.Region)
	onComplete func(failover.Task)
	// waits lists, by region, the tasks that have inner inputs.
	waits map[failover.Region][]Wait
	// awaited is true if any task has to wait for another. It never changes.
	awaited bool
	// streamsAcross is true if two regions can be joined by an edge while both run.
	streamsAcross bool
}

type taskLinks struct {
	progress progress // the only field that changes
	streams  bool     // the task has an input that is not blocking
	outputs  []*link
	inner    []*link // blocking inputs whose home is the task's region
}

// link follows the producers of a [failover.Link] that is not pipelined.
type link struct {
	consumers failover.Span
	needs     progress // of each producer, before a consumer can start
	missing   int      // producers that have not come that far
	// home is the region with tasks on both sides, which must not wait for its
	// own producers. There is at most one: two would be a cycle, and so merged.
	home           failover.Region
	missingOutside int // those of the missing that are not at home
}

func (l *link) isIncomplete() bool { return l.missing > 0 }

const noHome failover.Region = -1

func newInputs(g *failover.Graph, onReady func(failover.Region), onComplete func(failover.Task)) *inputs {
	in := &inputs{
		graph:      g,
		tasks:      make([]taskLinks, g.NumTasks()),
		unready:    make([]int, g.NumRegions()),
		onReady:    onReady,
		onComplete: onComplete,
	}
	lastWritten := make([]*link, g.NumRegions())
	for t := range failover.Task(g.NumTasks()) {
		for output := range g.Outputs(t) {
			if output.Producers.First == t {
				in.add(output, lastWritten)
			}
		}
	}
	for t, task := range in.tasks {
		if task.inner == nil {
			continue
		}
		if in.waits == nil {
			in.waits = map[failover.Region][]Wait{}
		}
		r := g.RegionOf(failover.Task(t))
		in.waits[r] = append(in.waits[r], Wait{failover.Task(t), task.streams})
	}
	return in
}

// add uses lastWritten, by region, to find the link's home.
func (in *inputs) add(from failover.Link, lastWritten []*link) {
	if from.Exchange != failover.Blocking {
		for t := range from.Consumers.Tasks() {
			in.tasks[t].streams = true
		}
	}
	if from.Exchange == failover.Pipelined {
		return
	}
	in.awaited = true
	l := &link{consumers: from.Consumers, needs: done, home: noHome}
	if from.Exchange != failover.Blocking {
		l.needs, in.streamsAcross = started, true
	}
	for t := range from.Producers.Tasks() {
		lastWritten[in.graph.RegionOf(t)] = l
	}
	for t := range from.Consumers.Tasks() {
		if r := in.graph.RegionOf(t); lastWritten[r] == l {
			l.home = r
			if l.needs == done {
				in.tasks[t].inner = append(in.tasks[t].inner, l)
			}
		}
	}
	for t := range from.Producers.Tasks() {
		in.tasks[t].outputs = append(in.tasks[t].outputs, l)
		in.countMissing(l, t, +1)
	}
}

func (in *inputs) setProgress(t failover.Task, now progress) {
	task := &in.tasks[t]
	before := task.progress
	task.progress = now
	for _, l := range task.outputs {
		if before < l.needs && now >= l.needs {
			in.countMissing(l, t, -1)
		} else if before >= l.needs && now < l.needs {
			in.countMissing(l, t, +1)
		}
	}
}

func (in *inputs) countMissing(l *link, producer failover.Task, delta int) {
	if l.home != noHome && l.home != in.graph.RegionOf(producer) && addAcrossZero(&l.missingOutside, delta) {
		in.countUnready(l.home, delta)
	}
	if !addAcrossZero(&l.missing, delta) {
		return
	}
	for t := range l.consumers.Tasks() {
		if r := in.graph.RegionOf(t); r != l.home {
			in.countUnready(r, delta)
		} else if l.needs == done && !slices.ContainsFunc(in.tasks[t].inner, (*link).isIncomplete) {
			in.onComplete(t)
		}
	}
}

func (in *inputs) countUnready(r failover.Region, delta int) {
	if in.unready[r] += delta; in.unready[r] == 0 {
		in.onReady(r)
	}
}

// addAcrossZero reports whether the count left or reached 0.
func addAcrossZero(count *int, delta int) bool {
	*count += delta
	return *count == 0 || *count == delta
}

func (in *inputs) allDone(tasks failover.Span) bool {
	for t := range tasks.Tasks() {
		if in.tasks[t].progress != done {
			return false
		}
	}
	return true
}
