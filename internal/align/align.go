// Package align follows checkpoints through the channels of one gate. It has no
// lock and no clock: it is given events, and returns what the gate has to do.
package align

import (
	"slices"
	"time"

	"github.com/headrace/headrace/internal/invariants"
)

// MaxPending bounds the counted checkpoints that are followed at once.
const MaxPending = 1024

// Kind says what a marker asks of a gate.
type Kind uint8

// The first three are the modes of a barrier.
const (
	Aligned Kind = iota
	Counted
	Unaligned
	Cancel
)

// A Marker is a barrier or its cancellation. It has a place in a stream, but
// takes no buffer and no credit.
type Marker struct {
	ID   uint64
	Kind Kind
	// Deadline, if set, is when an aligned barrier begins to overtake.
	Deadline time.Time
}

// A Step is a kind of Action.
type Step uint8

// The steps.
const (
	// Report the barrier to the task, with a new snapshot.
	Report Step = iota
	// Complete that snapshot.
	Complete
	// Abort the checkpoint: fail its snapshot, if it has one, and tell the task.
	Abort
	// CopyUnread puts what the gate has taken of a channel and not read into the snapshot.
	CopyUnread
	// CopyOvertaken puts what the marker at hand has overtaken there.
	CopyOvertaken
	// Resume reading a channel after its marker.
	Resume
)

// An Action is one thing for the gate to do.
type Action struct {
	Step    Step
	Channel int
	Marker
}

// An Aligner is a gate's knowledge of checkpoints. The actions that its events
// return are valid until the next event. Invariants:
//   - Pending checkpoints are in order of ID, and only counted ones can be several.
//   - Each misses exactly the open channels whose last barrier came before it.
//   - A channel is paused only while an aligned checkpoint that it has delivered is
//     pending, and is copied only while an unaligned one that it has not is.
//   - Each Report is followed by one Complete or Abort before the next Report.
type Aligner struct {
	channels []channel
	open     int
	pending  []checkpoint
	newest   uint64 // the highest ID seen in any marker
	told     uint64 // the highest ID reported or aborted
	actions  []Action
}

type channel struct {
	lastBarrier           uint64
	paused, copied, ended bool
}

// A checkpoint has reached the gate, but not on every channel. Once it has been
// reported, its Kind is Unaligned.
type checkpoint struct {
	Marker
	missing  int
	reported bool
}

// New returns an aligner for so many channels.
func New(channels int) Aligner { return Aligner{channels: make([]channel, channels), open: channels} }

// Paused reports whether a channel must not be read.
func (a *Aligner) Paused(channel int) bool { return a.channels[channel].paused }

// Copied reports whether all that the gate takes of a channel goes into the snapshot.
func (a *Aligner) Copied(channel int) bool { return a.channels[channel].copied }

// Ended reports whether End has been called for a channel.
func (a *Aligner) Ended(channel int) bool { return a.channels[channel].ended }

// Open returns the number of channels that have not ended.
func (a *Aligner) Open() int { return a.open }

// Pending reports whether any checkpoint is under way.
func (a *Aligner) Pending() bool { return len(a.pending) > 0 }

// Deadline returns when Expire is worth calling, or the zero time.
func (a *Aligner) Deadline() time.Time {
	if len(a.pending) == 1 && a.pending[0].Kind == Aligned {
		return a.pending[0].Deadline
	}
	return time.Time{}
}

// Marker takes a marker that a channel has delivered, in its place or ahead of it.
func (a *Aligner) Marker(from int, m Marker, overtook bool) []Action {
	switch {
	case m.Kind == Cancel:
		a.abortSkipped(from, m.ID)
		a.cancel(m.ID)
	case m.ID > a.channels[from].lastBarrier:
		a.abortSkipped(from, m.ID)
		a.barrier(from, m, overtook)
	}
	if !a.channels[from].paused {
		a.act(Resume, from, m)
	}
	return a.finish()
}

// Trigger begins a checkpoint that no channel has delivered, unless it is known.
func (a *Aligner) Trigger(m Marker) []Action {
	if m.ID > a.newest {
		a.begin(m)
		if m.Kind == Unaligned {
			a.turnUnaligned(m.ID)
		}
		a.completeIfWhole(m.ID)
	}
	return a.finish()
}

// End takes the end of a channel, which stands for every barrier.
func (a *Aligner) End(from int) []Action {
	a.open--
	a.channels[from].ended = true
	for _, c := range slices.Clone(a.pending) {
		if a.channels[from].lastBarrier < c.ID {
			a.delivered(from, c.ID)
		}
	}
	return a.finish()
}

// CopiedToEnd says that the snapshot has all that a finished channel will ever
// deliver, so that it need not wait for that to be read.
func (a *Aligner) CopiedToEnd(from int) []Action {
	id := a.pending[0].ID
	a.channels[from].lastBarrier = id
	a.delivered(from, id)
	return a.finish()
}

// Expire turns an aligned checkpoint unaligned if its deadline has passed.
func (a *Aligner) Expire(now time.Time) []Action {
	if deadline := a.Deadline(); !deadline.IsZero() && !now.Before(deadline) {
		a.turnUnaligned(a.pending[0].ID)
	}
	return a.finish()
}

// GiveUp aborts a checkpoint that has been reported, even if it has just completed.
func (a *Aligner) GiveUp(id uint64) []Action {
	a.abort(id)
	return a.finish()
}

func (a *Aligner) act(step Step, channel int, m Marker) {
	a.actions = append(a.actions, Action{step, channel, m})
}

func (a *Aligner) finish() []Action {
	if invariants.Enabled {
		a.check()
	}
	actions := a.actions
	a.actions = a.actions[:0]
	return actions
}

func (a *Aligner) find(id uint64) *checkpoint {
	if i := slices.IndexFunc(a.pending, func(c checkpoint) bool { return c.ID == id }); i >= 0 {
		return &a.pending[i]
	}
	return nil
}

func (a *Aligner) barrier(from int, m Marker, overtook bool) {
	if m.ID > a.newest {
		a.begin(m)
	}
	if a.find(m.ID) == nil {
		a.channels[from].lastBarrier = m.ID
		a.cancel(m.ID)
		return
	}
	if overtook {
		a.turnUnaligned(m.ID)
		a.act(CopyOvertaken, from, m)
	}
	a.channels[from].lastBarrier, a.channels[from].paused = m.ID, a.find(m.ID).Kind == Aligned
	a.delivered(from, m.ID)
}

func (a *Aligner) begin(m Marker) {
	a.abortWhere(func(c checkpoint) bool { return m.Kind != Counted || c.Kind != Counted || len(a.pending) == MaxPending })
	a.newest, a.pending = m.ID, append(a.pending, checkpoint{Marker: m, missing: a.open})
}

// cancel also deals with a checkpoint that will not begin here. Gates downstream
// may be holding channels back for it, until they hear of it or of a later one.
func (a *Aligner) cancel(id uint64) {
	a.newest = max(a.newest, id)
	if id > a.told || a.find(id) != nil {
		a.abort(id)
	}
}

// abortSkipped aborts the checkpoints before id that a channel has not delivered, and now never will.
func (a *Aligner) abortSkipped(from int, id uint64) {
	a.abortWhere(func(c checkpoint) bool { return a.channels[from].lastBarrier < c.ID && c.ID < id })
}

func (a *Aligner) abortWhere(doomed func(checkpoint) bool) {
	for i := 0; i < len(a.pending); {
		if doomed(a.pending[i]) {
			a.abort(a.pending[i].ID)
		} else {
			i++
		}
	}
}

func (a *Aligner) abort(id uint64) {
	a.told = max(a.told, id)
	a.act(Abort, 0, Marker{ID: id})
	a.remove(id)
}

func (a *Aligner) remove(id uint64) {
	if c := a.find(id); c != nil && c.Kind != Counted {
		a.resumeAll()
	}
	a.pending = slices.DeleteFunc(a.pending, func(c checkpoint) bool { return c.ID == id })
}

// turnUnaligned reports a checkpoint now. What the task has not yet read of each
// channel before its barrier goes into the snapshot.
func (a *Aligner) turnUnaligned(id uint64) {
	if a.find(id).reported {
		return
	}
	a.abortWhere(func(other checkpoint) bool { return other.ID != id })
	c := &a.pending[0]
	c.Kind = Unaligned
	a.report(c)
	a.resumeAll()
	for i := range a.channels {
		if ch := &a.channels[i]; !ch.ended && ch.lastBarrier < id {
			ch.copied = true
			a.act(CopyUnread, i, c.Marker)
		}
	}
}

func (a *Aligner) report(c *checkpoint) {
	c.reported, a.told = true, max(a.told, c.ID)
	a.act(Report, 0, c.Marker)
}

func (a *Aligner) delivered(from int, id uint64) {
	a.channels[from].copied = false
	a.find(id).missing--
	a.completeIfWhole(id)
}

func (a *Aligner) completeIfWhole(id uint64) {
	c := a.find(id)
	if c.missing > 0 {
		return
	}
	if !c.reported {
		a.report(c)
	}
	a.act(Complete, 0, c.Marker)
	a.remove(id)
}

func (a *Aligner) resumeAll() {
	for i := range a.channels {
		ch := &a.channels[i]
		if ch.copied = false; ch.paused {
			ch.paused = false
			a.act(Resume, i, Marker{})
		}
	}
}

func (a *Aligner) check() {
	for i, c := range a.pending {
		invariants.Assert(i == 0 || a.pending[i-1].ID < c.ID, "pending checkpoints are in order")
		invariants.Assert(len(a.pending) == 1 || c.Kind == Counted, "only counted checkpoints can be several")
		missing := 0
		for _, ch := range a.channels {
			if !ch.ended && ch.lastBarrier < c.ID {
				missing++
			}
		}
		invariants.Assert(c.missing == missing && missing > 0, "a checkpoint misses the open channels before it")
	}
	for _, ch := range a.channels {
		invariants.Assert(!ch.paused || a.Pending() && a.pending[0].Kind == Aligned && ch.lastBarrier == a.pending[0].ID,
			"a paused channel has delivered the aligned checkpoint")
		invariants.Assert(!ch.copied || a.Pending() && a.pending[0].reported && ch.lastBarrier < a.pending[0].ID,
			"a copied channel has yet to deliver the unaligned checkpoint")
	}
}
