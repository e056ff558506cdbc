package recovery

import (
	"errors"
	"slices"

	"github.com/headrace/headrace/failover"
)

// attempt is one attempt of a region.
type attempt struct {
	number   int
	region   failover.Region
	over     bool // every part has ended, or it was given up as stuck
	provoked bool // it failed because a task's neighbour went away
	parts    []part
	only     [1]part // backs parts if there is one

	cause   *Fault   // why it was cancelled, if it was
	symptom *failure // a secondary error that waits for its root cause
	timer   *timer   // of the wait for a root cause, or of the grace period
	awaited []*pendingRestart
	lapses  []lapse
}

type part struct {
	worker         Worker
	running        int32 // tasks
	isSetUp, ended bool
}

// partOn returns the worker's part, if it has one that has not ended.
func (a *attempt) partOn(w Worker) *part {
	for i := range a.parts {
		if p := &a.parts[i]; p.worker == w && !p.ended {
			return p
		}
	}
	return nil
}

func (a *attempt) id(w Worker) PartID { return PartID{a.region, a.number, w} }

func (m *Machine) mayStart(r failover.Region) { m.ready = append(m.ready, r) }

// startReady asks for at most one Save, as the driver reads History afterwards.
func (m *Machine) startReady() {
	saved := false
	save := func() {
		if m.unsaved && !saved {
			m.answer(Answer{Kind: Save})
			saved = true
		}
		m.unsaved = false
	}
	save()
	m.ready = slices.DeleteFunc(m.ready, func(r failover.Region) bool { return m.inputs.unready[r] > 0 })
	m.answers = slices.Grow(m.answers, len(m.ready)+1)
	for _, r := range m.ready {
		if m.books.state(r) != Waiting {
			continue
		}
		workers, placed := m.place(r)
		if !placed {
			continue
		}
		if m.regions[r].attempts++; m.regions[r].attempts > m.highestAttempt {
			m.highestAttempt, m.unsaved = m.regions[r].attempts, true
			save()
		}
		m.start(r, workers)
	}
	m.ready = m.ready[:0]
}

func (m *Machine) start(r failover.Region, workers []Worker) {
	a := &attempt{region: r, number: m.regions[r].attempts}
	a.parts = a.only[:]
	if workers != nil {
		a.parts = a.parts[:0]
		for _, w := range slices.Compact(slices.Sorted(slices.Values(workers))) {
			a.parts = append(a.parts, part{worker: w})
		}
	}
	var layout *Layout
	if waits := m.inputs.waits[r]; workers != nil || waits != nil {
		layout = &Layout{workers, waits}
	}
	m.regions[r].attempt = a
	m.live++
	m.books.enter(r, Running)
	if !m.config.OnlyTrouble {
		m.emit(RegionStarted{r, a.number})
	}
	for _, p := range a.parts {
		m.answer(Answer{Kind: Start, PartID: a.id(p.worker), Layout: layout})
	}
}

// proceed lets a task read the blocking inputs that its own region wrote.
func (m *Machine) proceed(t failover.Task) {
	if a := m.regions[m.graph.RegionOf(t)].attempt; a != nil && a.cause == nil {
		m.answer(Answer{Kind: Proceed, PartID: a.id(m.worker(t)), Task: t})
	}
}

var errCutShort = &Fault{Err: errors.New("a part ended before its tasks had")}

func (m *Machine) tellPart(r *Report) {
	a := m.regions[r.Region].attempt
	if a == nil || a.number != r.Attempt {
		return
	}
	switch p := a.partOn(r.Worker); {
	case p == nil:
	case r.Kind == SetUpReturned && !p.isSetUp:
		m.setUpReturned(a, p, r.Fault)
	case r.Kind == TaskReturned && m.running[r.Task] && m.worker(r.Task) == r.Worker:
		m.taskReturned(a, p, r)
	case r.Kind == TearDownFailed:
		m.tearDownFailed(a, r.Fault)
	case r.Kind == PartEnded:
		if a.cause == nil && (!p.isSetUp || p.running > 0) { // reports were lost, so this is no success
			m.attemptFailed(a, m.stepFailure(a, tearDownStep, errCutShort))
		}
		m.partEnded(a, p)
	}
}

func (m *Machine) setUpReturned(a *attempt, p *part, fault *Fault) {
	p.isSetUp = true
	if fault != nil {
		m.attemptFailed(a, m.stepFailure(a, setUpStep, fault))
		return
	}
	for t := range m.graph.Tasks(a.region) {
		if m.worker(t) != p.worker {
			continue
		}
		m.running[t] = true
		if p.running++; a.cause == nil {
			m.inputs.setProgress(t, started)
		}
	}
	if a.cause == nil && a.isSetUp() {
		m.books.up(a.region, m.now)
	}
}

func (a *attempt) isSetUp() bool {
	return !slices.ContainsFunc(a.parts, func(p part) bool { return !p.isSetUp && !p.ended })
}

func (m *Machine) taskReturned(a *attempt, p *part, r *Report) {
	m.running[r.Task] = false
	p.running--
	if r.Mistake != 0 {
		m.noteLapse(a, lapse{r.Task, r.Mistake})
	}
	switch {
	case r.Fault == nil && a.cause == nil:
		m.inputs.setProgress(r.Task, done)
	case r.Fault != nil && (a.cause == nil || !m.saysNothingNew(r.Fault)):
		m.attemptFailed(a, m.taskFailure(a, r.Task, r.Fault))
	}
}

func (m *Machine) partEnded(a *attempt, p *part) {
	p.ended = true
	if p.running > 0 {
		for t := range m.graph.Tasks(a.region) {
			m.running[t] = m.running[t] && m.worker(t) != p.worker
		}
	}
	m.offerUnplaced()
	if a.over || slices.ContainsFunc(a.parts, func(p part) bool { return !p.ended }) {
		return
	}
	a.over = true
	m.live--
	if a.cause == nil && a.symptom != nil && !m.inputs.streamsAcross && m.config.Place == nil {
		m.failRegion(a, a.symptom) // no other region or lost worker can be a better cause
	}
	switch {
	case a.cause != nil:
		m.settle(a)
	case a.symptom == nil:
		m.regions[a.region].attempt = nil
		m.finished++
		m.books.enter(a.region, Finished)
		if !m.config.OnlyTrouble {
			m.emit(RegionFinished{a.region, a.number})
		}
	}
}

// cancelAttempt makes all that an attempt reports from now on stale.
func (m *Machine) cancelAttempt(r failover.Region, cause *Fault) {
	if a := m.regions[r].attempt; a != nil && a.cause == nil {
		a.cause = cause
		m.stopTimer(a)
		m.cancelled = append(m.cancelled, a)
	}
}

// sendCancels gives each attempt that was cancelled the grace period to stop.
func (m *Machine) sendCancels() {
	for i := 0; i < len(m.cancelled); i++ { //nolint:intrange // settling one can cancel more
		a := m.cancelled[i]
		if a.over {
			m.settle(a)
			continue
		}
		for _, p := range a.parts {
			if !p.ended {
				m.answer(Answer{Kind: Cancel, PartID: a.id(p.worker), Cause: a.cause})
			}
		}
		a.timer = m.timers.set(m.now.Add(m.config.Grace), func() { m.abandon(a) })
	}
	clear(m.cancelled)
	m.cancelled = m.cancelled[:0]
}

func (m *Machine) stopTimer(a *attempt) {
	m.timers.stop(a.timer)
	a.timer = nil
}

// settle forgets a cancelled attempt that is over, and tells the restarts that waited for it.
func (m *Machine) settle(a *attempt) {
	if m.regions[a.region].attempt != a {
		return
	}
	m.stopTimer(a)
	m.regions[a.region].attempt = nil
	if a.symptom != nil && a.cause != &a.symptom.Fault {
		m.lateFailure(a, a.symptom)
	}
	for _, pending := range a.awaited {
		m.advance(pending)
	}
}

// abandon ends the job: a goroutine cannot be killed, and a new attempt must
// not run beside it.
func (m *Machine) abandon(a *attempt) {
	var names []string
	if !a.isSetUp() {
		names = append(names, stepName(setUpStep, a.region))
	}
	for t := range m.graph.Tasks(a.region) {
		if m.running[t] {
			names = append(names, m.graph.Name(t))
		}
	}
	if names == nil {
		names = []string{stepName(tearDownStep, a.region)}
	}
	a.over = true
	m.live--
	m.stuck = append(m.stuck, names...)
	m.emit(RegionStuck{a.region, a.number, names})
	m.end(a.cause)
}
